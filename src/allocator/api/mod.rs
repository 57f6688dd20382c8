//! The library's public face, which the crate's root exports.
//!
//! Imports run one way: `error`, `heap`, `statistics` and `link`, then `backend`, `owners`, and the rest.

mod backend;
mod error;
mod future;
mod guard;
mod heap;
mod link;
mod marks;
mod memory;
mod owners;
mod report;
mod scope;
mod statistics;

pub use backend::serve_link;
pub use error::{Error, Result};
pub use future::{InScope, Scoped};
pub use guard::enable_guard;
pub use heap::SeparateHeap;
pub use marks::{Diff, Mark, mark, step};
pub use memory::{Allocator, Buffer, View, ViewMut};
pub use report::{Report, assert_no_leaks, dump, report};
pub use scope::{Scope, scope};
pub use statistics::Statistics;

/// These traits follow from private fields, yet users rely on them.
const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Allocator, Buffer<f32>, View<'static, f32>, ViewMut<'static, f32>)>();
    crosses_threads::<(Diff, Error, Mark, Report, Scoped<std::future::Ready<()>>, Statistics)>();
};
