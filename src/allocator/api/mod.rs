//! The library's public face, which the crate's root exports.

mod allocator;
mod backend;
mod buffer;
mod error;
mod link;
mod marks;
mod readers;
mod report;
mod scope;
mod view;

pub use allocator::{Allocator, Statistics};
pub use buffer::Buffer;
pub use error::{Error, Result};
pub use link::serve_link;
pub use marks::{Diff, Mark, mark, step};
pub use report::{Report, assert_no_leaks, dump, enable_guard, report};
pub use scope::{Scope, scope};
pub use view::{View, ViewMut};
