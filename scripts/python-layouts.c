// Prints one CPython version's entry of src/stack/python/layouts.rs.
#define Py_BUILD_CORE
#define NDEBUG
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <pycore_context.h>
#if PY_MINOR_VERSION >= 14
#include <pycore_interpframe_structs.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <pycore_dict.h>
#include <pycore_frame.h>
#endif

#define VALUE(name, value) printf("        " #name ": %zu,\n", (size_t)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
#define SOME(name, type, member) printf("        " #name ": Some(%zu),\n", offsetof(type, member))
#define NONE(name) puts("        " #name ": None,")

// What the reader takes to be the same in every version.
#if PY_MINOR_VERSION >= 14
_Static_assert(FRAME_OWNED_BY_INTERPRETER == 3 && FRAME_OWNED_BY_FRAME_OBJECT == 2, "hidden frames");
#elif PY_MINOR_VERSION >= 12
_Static_assert(FRAME_OWNED_BY_CSTACK == 3, "hidden frames");
#endif

static int string_state_is_as_expected(void) {
    PyASCIIObject string = {.state = {.kind = 7, .compact = 1}};
    PyASCIIObject ascii = {.state = {.ascii = 1}};
    return *(unsigned char *)&string.state == (7 << 2 | 1 << 5) && *(unsigned char *)&ascii.state == 1 << 6;
}

int main(void) {
    if (!string_state_is_as_expected()) {
        fputs("the state bits of a string have moved\n", stderr);
        return 1;
    }
    puts("    Layout {");
    VALUE(minor_version, PY_MINOR_VERSION);
#if PY_MINOR_VERSION == 10
    FIELD(thread_frame, PyThreadState, frame);
    NONE(cframe_frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(frame_globals, PyFrameObject, f_globals);
    FIELD(frame_locals, PyFrameObject, f_locals);
    FIELD(frame_slots, PyFrameObject, f_localsplus);
    NONE(frame_of_object);
    NONE(frame_of_generator);
    NONE(code_slot_names);
    NONE(shared_keys);
    NONE(frame_owner);
    NONE(code_instructions);
    NONE(code_first_traceable);
    VALUE(code_size, sizeof(PyCodeObject));
#else
#if PY_MINOR_VERSION <= 12
    FIELD(thread_frame, PyThreadState, cframe);
    SOME(cframe_frame, _PyCFrame, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
    NONE(cframe_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
    FIELD(frame_locals, _PyInterpreterFrame, f_locals);
    FIELD(frame_slots, _PyInterpreterFrame, localsplus);
    SOME(frame_of_object, PyFrameObject, f_frame);
    SOME(frame_of_generator, PyGenObject, gi_iframe);
    SOME(code_slot_names, PyCodeObject, co_localsplusnames);
    printf("        shared_keys: Some(SharedKeys { in_type: %zu, log2_index_bytes: %zu, count: %zu, indices: %zu }),\n",
           offsetof(PyHeapTypeObject, ht_cached_keys), offsetof(PyDictKeysObject, dk_log2_index_bytes),
           offsetof(PyDictKeysObject, dk_nentries), offsetof(PyDictKeysObject, dk_indices));
    SOME(frame_owner, _PyInterpreterFrame, owner);
    SOME(code_instructions, PyCodeObject, co_code_adaptive);
    SOME(code_first_traceable, PyCodeObject, _co_firsttraceable);
    FIELD(code_size, PyCodeObject, co_code_adaptive);
#endif
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_handled, PyThreadState, exc_info);
    FIELD(handled_value, _PyErr_StackItem, exc_value);
    FIELD(handled_previous, _PyErr_StackItem, previous_item);
    FIELD(thread_context, PyThreadState, context);
    FIELD(thread_context_switches, PyThreadState, context_ver);
    FIELD(context_variables, PyContext, ctx_vars);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(type_flags, PyTypeObject, tp_flags);
    FIELD(type_traverse, PyTypeObject, tp_traverse);
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(type_size, PyTypeObject, tp_basicsize);
    FIELD(type_dealloc, PyTypeObject, tp_dealloc);
    FIELD(object_type, PyObject, ob_type);
    FIELD(string_length, PyASCIIObject, length);
    FIELD(string_state, PyASCIIObject, state);
    VALUE(string_ascii_data, sizeof(PyASCIIObject));
    VALUE(string_compact_data, sizeof(PyCompactUnicodeObject));
    FIELD(string_data_pointer, PyUnicodeObject, data);
    puts("    },");
    return 0;
}
