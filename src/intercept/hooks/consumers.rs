//! Calls in which the driver takes device memory for itself. If one runs out, we release our caches and retry.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::allocator::engine::Engine;
use crate::cuda::types::*;
use crate::cuda::{Status, with_memory_consumers};

macro_rules! giving_way {
    ($($name:ident $arguments:tt;)*) => {
        hooks! {$(fn $name $arguments |engine, forward| { engine.call_with_retry(forward) })*}
    };
}

with_memory_consumers!(giving_way {});
