//! A CUDA caching allocator that records where every block was allocated and who holds it.
//!
//! A program on cudarc or candle needs one line, [`install!`], and prints a report as it exits. For typed
//! buffers with named owners, start from [`Allocator`]:
//!
//! ```no_run
//! let gpu = vramtrace::Allocator::new(0)?;
//! let mut history = Vec::new();
//! for _ in 0..50 {
//!     history.push(gpu.owned_by("history").alloc_zeros::<f32>(1024)?);
//!     vramtrace::step();
//! }
//! assert!(vramtrace::report()?.has_leak());
//! # Ok::<(), vramtrace::Error>(())
//! ```
//!
//! [`scope()`], [`step`], [`mark`], [`report()`], [`dump`], [`assert_no_leaks`] and [`enable_guard`] work with
//! either.
//!
//! # What is promised
//!
//! Later releases keep what this documentation shows. They may add methods, fields and kinds of [`Error`], and
//! reword any text, so read a report from a program through [`Report::to_json`]. The module `internal`, and
//! the macros whose names begin with `__`, are hidden and may change in any release.
//!
//! cudarc 0.19's types are part of the interface.

pub use allocator::api::{
    Allocator, Buffer, Diff, Error, InScope, Mark, Report, Result, Scope, Scoped, Statistics, View, ViewMut,
    assert_no_leaks, dump, enable_guard, mark, report, scope, step,
};
/// The cudarc that [`Buffer`] works with.
pub use cudarc;

#[doc(hidden)]
pub mod internal;

mod allocator;
mod cuda;
mod intercept;
mod ledger;
mod options;
mod pool;
mod prefetch;
mod pytorch;
mod stack;
mod stderr;
