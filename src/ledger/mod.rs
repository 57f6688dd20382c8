//! Live blocks, owners, steps and history; the capture format.
//!
//! `capture` is the model and `format` its bytes. `live` is the ledger that a process writes, `shared` the
//! mapping through which others read it, `files` how captures are found and read, and `save` how they are written.

pub mod capture;
mod catalog;
mod files;
mod format;
mod live;
pub mod process;
mod replay;
mod resolve;
mod save;
mod shared;
mod source;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use capture::Capture;
pub use catalog::{Catalog, Limits, SharedCatalog};
pub use files::{EXTENSION, ReadError, ask, captures_in, read, running, settle, sweep};
pub use format::{FORMAT, decode, encode};
pub use live::{Ledger, Observers, Ticket, Writer};
pub use replay::Replay;
pub use resolve::{Resolver, read_sources, resolve};
pub use save::{write, write_linked};
pub use source::Source;

/// The standard mutex rather than `parking_lot`'s, whose table of waiters a forked child may find locked.
/// A panic stops recording, so poison tells nothing more.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
