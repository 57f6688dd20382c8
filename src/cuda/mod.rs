//! The real CUDA driver, called through a table of our own, and the pool's view of it.
//!
//! cudarc's look-ups would return our hooks, and its `CudaContext` retains the context, which a shim must
//! not.

mod blocking;
mod calls;
mod consumers;
mod context;
mod driver;
mod gpu;
mod inspector;
pub mod interposers;
pub mod loader;
pub mod objects;
mod status;
mod table;
pub mod types;

pub use blocking::BlockingCalls;
pub(crate) use consumers::with_memory_consumers;
pub use context::{Context, Queue};
pub use driver::{Driver, NoDriver};
pub use gpu::{Gpu, PageLog, WholeContexts};
pub use inspector::{Fence, Inspector};
pub use status::Status;
pub use table::terminated;
