//! Python objects, read in ways that run no code of the program's, make no object and keep no reference.

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{NonNull, null_mut};

use crate::memory::{Memory, WORD};
use crate::python::api::{self, Api, Raw};

const TUPLE_SUBCLASS: u64 = 1 << 26;
const UNICODE_SUBCLASS: u64 = 1 << 28;
const DICT_SUBCLASS: u64 = 1 << 29;
const EXCEPTION_SUBCLASS: u64 = 1 << 30;
const TYPE_SUBCLASS: u64 = 1 << 31;
/// Longer strings are never names.
pub const LONGEST_NAME: usize = 200;

type Visit = unsafe extern "C" fn(Raw, *mut c_void) -> c_int;
pub type Traverse = unsafe extern "C" fn(Raw, Visit, *mut c_void) -> c_int;

/// A borrowed, live object. It stays so for as long as its thread keeps the GIL and runs no Python code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object(NonNull<c_void>);

pub fn api() -> &'static Api {
    api::found().expect("no picture is taken without Python")
}

impl Object {
    /// # Safety
    /// `raw` is null or a live object. This thread holds the GIL, and runs no Python code while it uses the result.
    #[inline]
    pub unsafe fn at(raw: Raw) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    /// For an address from one of the interpreter's private fields: `None` unless it has a count and a class.
    pub fn checked(memory: &mut Memory, address: usize) -> Option<Self> {
        memory.word(address).filter(|&count| count as u32 != 0)?;
        // An object's class, that one's metaclass, and in the end `type`.
        let mut classes =
            std::iter::successors(Some(address), |&object| memory.field(object, 1)).skip(2).take(3);
        // SAFETY: only an object has such a header, and a `Memory` is used for objects only under the GIL.
        classes.any(|class| class == api().PyType_Type).then(|| unsafe { Self::at(address as Raw) })?
    }

    pub fn raw(self) -> Raw {
        self.0.as_ptr()
    }

    pub fn address(self) -> usize {
        self.raw() as usize
    }

    /// The low half of the count, which is all of it for an object that can die.
    #[inline]
    pub fn references(self) -> u32 {
        // SAFETY: every object begins with its count.
        unsafe { self.0.cast::<u32>().read() }
    }

    #[inline]
    pub fn class(self) -> Self {
        // SAFETY: an object's class follows its count, and outlives it.
        Self(unsafe { self.0.byte_add(WORD).cast::<NonNull<c_void>>().read() })
    }

    /// The flags of the object's class.
    pub fn flags(self) -> u64 {
        // SAFETY: the class is live.
        unsafe { (api().PyType_GetFlags)(self.class().raw()) }
    }

    pub fn is_dict(self) -> bool {
        self.flags() & DICT_SUBCLASS != 0
    }

    pub fn is_tuple(self) -> bool {
        self.flags() & TUPLE_SUBCLASS != 0
    }

    pub fn is_string(self) -> bool {
        self.flags() & UNICODE_SUBCLASS != 0
    }

    pub fn is_instance(self, class: Option<Self>) -> bool {
        let class = class.filter(|class| class.flags() & TYPE_SUBCLASS != 0);
        // SAFETY: both are classes. The function reads the ancestry, and asks no metaclass.
        class.is_some_and(|class| unsafe { (api().PyType_IsSubtype)(self.class().raw(), class.raw()) } != 0)
    }

    /// Visits what the object refers to, as the cycle collector does.
    ///
    /// # Safety
    /// `traverse` is that of the object's class, and the object is tracked, or a plain tuple or dictionary.
    #[inline]
    pub unsafe fn traverse<F: FnMut(Self)>(self, traverse: Traverse, visit: F) {
        struct Visitor<F>(F, std::thread::Result<()>);
        unsafe extern "C" fn call<F: FnMut(Object)>(referent: Raw, visitor: *mut c_void) -> c_int {
            // SAFETY: this is the visitor from below, and a referent is live.
            let (visitor, referent) = unsafe { (&mut *visitor.cast::<Visitor<F>>(), Object::at(referent)) };
            if let Err(panic) =
                catch_unwind(AssertUnwindSafe(|| referent.into_iter().for_each(&mut visitor.0)))
            {
                visitor.1 = Err(panic);
                return 1;
            }
            0
        }
        let mut visitor = Visitor(visit, Ok(()));
        // SAFETY: the caller's promise.
        unsafe { traverse(self.raw(), call::<F>, (&raw mut visitor).cast()) };
        visitor.1.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// A dictionary's keys and values. Anything else has none.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let (is_dict, mut position) = (self.is_dict(), 0);
        std::iter::from_fn(move || {
            let [mut key, mut value] = [null_mut(); 2];
            // SAFETY: it is a dictionary, which gives borrowed references.
            unsafe {
                (is_dict && (api().PyDict_Next)(self.raw(), &mut position, &mut key, &mut value) != 0)
                    .then_some(())?;
                Self::at(key).zip(Self::at(value))
            }
        })
    }

    /// Looks at each key in turn, since a look-up could call a key's `__eq__`.
    pub fn get(self, name: &CStr) -> Option<Self> {
        self.entries().find(|(key, _)| key.is(name)).map(|(_, value)| value)
    }

    /// A tuple's items, of which one that is being filled may lack some. Anything else has none.
    pub fn items(self) -> impl DoubleEndedIterator<Item = Option<Self>> + ExactSizeIterator {
        let length = if self.is_tuple() { self.len() } else { 0 };
        // SAFETY: it is a tuple of that length, which gives borrowed references.
        (0..length).map(move |index| unsafe { Self::at((api().PyTuple_GetItem)(self.raw(), index as isize)) })
    }

    /// Of a tuple, a dictionary or a string. Anything else has 0.
    pub fn len(self) -> usize {
        let length = match self.flags() & (TUPLE_SUBCLASS | DICT_SUBCLASS | UNICODE_SUBCLASS) {
            TUPLE_SUBCLASS => api().PyTuple_Size,
            DICT_SUBCLASS => api().PyDict_Size,
            UNICODE_SUBCLASS => api().PyUnicode_GetLength,
            _ => return 0,
        };
        // SAFETY: the function is the one for this class.
        unsafe { length(self.raw()) }.max(0) as usize
    }

    pub fn is(self, text: &CStr) -> bool {
        // SAFETY: it is a string.
        self.is_string()
            && unsafe { (api().PyUnicode_CompareWithASCIIString)(self.raw(), text.as_ptr()) } == 0
    }

    /// A string's code points. Anything else has none.
    pub fn characters(self) -> impl Iterator<Item = u32> {
        let length = if self.is_string() { self.len() } else { 0 };
        // SAFETY: it is a string of that length.
        (0..length).map(move |index| unsafe { (api().PyUnicode_ReadChar)(self.raw(), index as isize) })
    }

    pub fn text(self) -> String {
        self.characters().map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }

    /// An exception's traceback, cause and context. Anything else has none.
    pub fn exception_fields(self) -> [Option<Self>; 3] {
        let api = api();
        [api.PyException_GetTraceback, api.PyException_GetCause, api.PyException_GetContext].map(|read| {
            // SAFETY: it is an exception, and keeps its own reference to the field when we give ours back.
            (self.flags() & EXCEPTION_SUBCLASS != 0).then(|| unsafe {
                let field = read(self.raw());
                (api.Py_DecRef)(field);
                Self::at(field)
            })?
        })
    }
}
