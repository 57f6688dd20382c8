//! Where one version of CPython keeps what we read. `scripts/python-layouts` generates the values.

/// Offsets in bytes. `None` is a field that the version does not have.
pub(super) struct Layout {
    pub minor_version: u32,
    /// In the thread state: the current frame, or the `_PyCFrame` that points to it.
    pub thread_frame: usize,
    pub cframe_frame: Option<usize>,
    pub frame_previous: usize,
    pub frame_code: usize,
    /// A pointer into the code object's instructions, or an `int` index if they are not inside it.
    pub frame_instruction: usize,
    pub frame_owner: Option<usize>,
    pub code_file: usize,
    pub code_name: usize,
    pub code_first_line: usize,
    pub code_instructions: Option<usize>,
    pub code_first_traceable: Option<usize>,
    /// What the running interpreter must report as the size of a code object.
    pub code_size: usize,
    pub type_size: usize,
    pub type_dealloc: usize,
    pub object_type: usize,
    pub string_length: usize,
    pub string_state: usize,
    pub string_ascii_data: usize,
    pub string_compact_data: usize,
    pub string_data_pointer: usize,
}

/// # Safety
/// `object + offset` is a live, aligned `T`.
#[inline(always)]
pub(super) unsafe fn field<T: Copy>(object: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::with_exposed_provenance::<T>(object + offset).read() }
}
