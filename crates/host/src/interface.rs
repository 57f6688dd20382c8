//! The interface between the host hooks and the shim. Both libraries compile this file.

use std::ffi::CStr;

pub const VERSION: u32 = 1;

/// The name of the hooks' [`Attach`].
#[allow(dead_code, reason = "only the shim looks it up")]
pub const ATTACH: &CStr = c"vramtrace_host_attach";

/// Starts calls to the recorder. `None` if the versions differ.
pub type Attach = unsafe extern "C" fn(version: u32, recorder: *const Recorder) -> Option<&'static Hooks>;

/// One thread's sampling state. It begins as zeros, and the recorder updates it.
#[repr(C)]
pub struct Sampler {
    /// The bytes left until the next sample. The hooks count it down.
    pub countdown: usize,
    /// Blocks of this size and more are always shown to the recorder.
    pub always_from: usize,
    pub interval: usize,
    pub random: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Span {
    pub start: usize,
    pub size: usize,
}

impl Span {
    #[inline]
    pub fn holds(self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

#[repr(C)]
pub struct Recorder {
    /// Returns whether the block was recorded, and so whether its free matters.
    pub allocated: extern "C" fn(address: usize, size: usize, caller: usize, sampler: &mut Sampler) -> bool,
    /// Returns whether it was a recorded block.
    pub freed: extern "C" fn(address: usize) -> bool,
    pub mapped: extern "C" fn(address: usize, size: usize),
    /// Returns whether any recorded mapping was in the range.
    pub unmapped: extern "C" fn(address: usize, size: usize) -> bool,
    /// The code of the shim and the simulator, whose memory is not the program's.
    pub ours: [Span; 8],
    /// The least span that holds all of `ours`.
    pub around_ours: Span,
    /// The dynamic loader. It allocates while it updates thread-local storage, which the recorder uses.
    pub loader: Span,
}

/// How the hooks treat a thread's allocations at this moment.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Mode {
    #[allow(dead_code, reason = "only the hooks name it")]
    Observed = 0,
    /// Not to be recorded, though frees still are.
    Unobserved,
    /// The thread is inside the recorder or another hook, so the recorder must not be called.
    Inside,
    /// The hooks are looking up the real functions.
    #[allow(dead_code, reason = "only the hooks use it")]
    Starting,
}

#[repr(C)]
pub struct Hooks {
    /// Sets this thread's mode, and returns the one before.
    pub set_mode: extern "C" fn(Mode) -> Mode,
    /// The heap that `Recorder::ours` holds, in bytes.
    pub our_heap_bytes: extern "C" fn() -> usize,
    /// The address of the malloc that the hooks forward to.
    pub real_malloc: extern "C" fn() -> usize,
    /// Whether the program's mallocs come through the hooks. They do not if its executable defines its own.
    pub sees_malloc: extern "C" fn() -> bool,
    /// Calls `release(block)` from code that is not `Recorder::ours`.
    pub release_with: extern "C-unwind" fn(release: extern "C-unwind" fn(usize), block: usize),
    /// Mappings made by this code are a malloc's own, and are not recorded.
    pub set_malloc_code: extern "C" fn(Span),
}
