//! The library's public face, which the crate's root exports.

mod allocator;
mod backend;
mod buffer;
mod error;
mod guard;
mod link;
mod marks;
mod readers;
mod report;
mod scope;
mod view;

pub use allocator::{Allocator, Statistics};
pub use buffer::Buffer;
pub use error::{Error, Result};
pub use guard::enable_guard;
pub use link::serve_link;
pub use marks::{Diff, Mark, mark, step};
pub use report::{Report, assert_no_leaks, dump, report};
pub use scope::{Scope, scope};
pub use view::{View, ViewMut};

/// These traits follow from private fields, yet users rely on them.
const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Allocator, Buffer<f32>, View<'static, f32>, ViewMut<'static, f32>)>();
    crosses_threads::<(Diff, Error, Mark, Report, Statistics)>();
};
