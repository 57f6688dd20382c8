//! Where one version of CPython keeps what we read. `scripts/python-layouts` generates the values.

/// Offsets in bytes. `None` is a field that the version does not have.
pub struct Layout {
    pub minor_version: u32,
    /// In the thread state: the current frame, or the `_PyCFrame` that points to it.
    pub thread_frame: usize,
    pub cframe_frame: Option<usize>,
    pub thread_next: usize,
    /// The stack of exceptions that the thread is handling, and the fields of one entry.
    pub thread_handled: usize,
    pub handled_value: usize,
    pub handled_previous: usize,
    /// The thread's `contextvars.Context`, and how often it has entered or left one.
    pub thread_context: usize,
    pub thread_context_switches: usize,
    pub context_variables: usize,
    pub bytes_data: usize,
    pub type_flags: usize,
    pub type_traverse: usize,
    pub frame_previous: usize,
    pub frame_globals: usize,
    /// The dictionary that `locals()` made, or a class body's names.
    pub frame_locals: usize,
    /// The variables, and after them the value stack.
    pub frame_slots: usize,
    /// Where a frame object points to its frame, and where a generator embeds its own.
    pub frame_of_object: Option<usize>,
    pub frame_of_generator: Option<usize>,
    pub code_slot_names: Option<usize>,
    pub type_name: usize,
    pub type_dict_offset: usize,
    pub shared_keys: Option<SharedKeys>,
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

/// The attribute names that a class's instances share.
pub struct SharedKeys {
    pub in_type: usize,
    pub log2_index_bytes: usize,
    pub count: usize,
    pub indices: usize,
}

/// # Safety
/// `object + offset` is a live, aligned `T`.
#[inline(always)]
pub(super) unsafe fn field<T: Copy>(object: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::with_exposed_provenance::<T>(object + offset).read() }
}
