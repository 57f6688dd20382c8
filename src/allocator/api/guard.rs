//! The switch for guard mode.

use super::backend;

/// Turns on guard mode for every later allocation of the process, as `VRAMTRACE_GUARD=on` does.
///
/// Blocks get red zones, new and freed memory is filled with NaN, and freed blocks are held back for a
/// while. Overruns and writes after free then appear in the [`report`](crate::report()).
///
/// ```no_run
/// # let gpu = vramtrace::Allocator::new(0)?;
/// vramtrace::enable_guard();
/// let buffer = gpu.alloc_zeros::<f32>(1000)?;
/// // Launch the kernels under suspicion.
/// assert!(!vramtrace::report()?.has_misuse());
/// # Ok::<(), vramtrace::Error>(())
/// ```
pub fn enable_guard() {
    backend::enable_guard()
}
