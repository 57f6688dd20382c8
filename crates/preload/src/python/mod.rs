//! The bridge to Python: schedules the holder walk of `python/vramtrace/_walk`, and runs it in the program.
//!
//! The walk always runs on a thread of ours, while the main thread waits in a pending call. That thread has
//! none of the program's trace functions, PyTorch modes or saved-tensor hooks, and runs no signal handler, so
//! a `KeyboardInterrupt` is raised in the program just after the walk and never inside it.

mod answer;
mod api;
mod budget;
mod collector;
mod gradients;
mod interface;
mod natives;
mod object;
mod preserved;
mod scan;
mod schedule;
mod walk;

pub use schedule::{forked, request};
