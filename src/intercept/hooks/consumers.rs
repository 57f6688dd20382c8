//! Calls in which the driver takes device memory for itself. Our caches give way to them.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::allocator::engine::Engine;
use crate::cuda::types::*;
use crate::cuda::{Status, with_memory_consumers};

macro_rules! giving_way {
    ($($name:ident $arguments:tt;)*) => {
        hooks! {$(fn $name $arguments |engine, forward| { engine.give_way(forward) })*}
    };
}

with_memory_consumers!(giving_way {});
