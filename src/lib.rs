//! A CUDA caching allocator that records where every block was allocated and who holds it.

// The hidden modules serve the command and the shim, which are built from the same commit. They are no
// part of the library's promise.
#[doc(hidden)]
pub mod allocator;
#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod cuda;
#[doc(hidden)]
pub mod intercept;
#[doc(hidden)]
pub mod ledger;
#[doc(hidden)]
pub mod options;
#[doc(hidden)]
pub mod pool;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod stack;
