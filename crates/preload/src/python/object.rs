//! Safe handles on Python's objects.

use std::ffi::CStr;
use std::ptr::{NonNull, null_mut};

use super::api::{self, Api, Method, Object, Raw};

/// Proof that this thread holds the GIL. A method that returns `None` has left an exception set.
#[derive(Clone, Copy)]
pub struct Python(pub &'static Api, std::marker::PhantomData<Raw>);

/// A reference, which must be dropped while the GIL is held.
pub struct Owned(Python, NonNull<Object>);

impl Python {
    /// # Safety
    /// This thread holds the GIL for as long as it uses the result.
    pub unsafe fn held() -> Option<Self> {
        Some(Self(api::found()?, std::marker::PhantomData))
    }

    /// # Safety
    /// `raw` is null or a reference that the caller gives up.
    pub unsafe fn own(self, raw: Raw) -> Option<Owned> {
        Some(Owned(self, NonNull::new(raw)?))
    }

    /// # Safety
    /// `raw` is null or a live object.
    pub unsafe fn share(self, raw: Raw) -> Option<Owned> {
        // SAFETY: `Py_IncRef` accepts null, and makes the reference ours.
        unsafe {
            (self.0.Py_IncRef)(raw);
            self.own(raw)
        }
    }

    pub fn none(self) -> Option<Owned> {
        // SAFETY: an empty format takes no arguments and gives `None`.
        unsafe { self.own((self.0.Py_BuildValue)(c"".as_ptr())) }
    }

    pub fn number(self, number: usize) -> Option<Owned> {
        // SAFETY: it returns a new reference.
        unsafe { self.own((self.0.PyLong_FromSize_t)(number)) }
    }

    pub fn bytes(self, bytes: &[u8]) -> Option<Owned> {
        // SAFETY: it copies the slice.
        unsafe { self.own((self.0.PyBytes_FromStringAndSize)(bytes.as_ptr().cast(), bytes.len() as isize)) }
    }

    pub fn text(self, text: &str) -> Option<Owned> {
        self.bytes(text.as_bytes())?.attribute(c"decode")?.call(&[])
    }

    pub fn optional_text(self, text: Option<&str>) -> Option<Owned> {
        text.map_or_else(|| self.none(), |text| self.text(text))
    }

    pub fn list(self, items: impl IntoIterator<Item = Option<Owned>>) -> Option<Owned> {
        // SAFETY: the list takes a reference of its own to each item.
        unsafe {
            let list = self.own((self.0.PyList_New)(0))?;
            for item in items {
                ((self.0.PyList_Append)(list.raw(), item?.raw()) == 0).then_some(())?;
            }
            Some(list)
        }
    }

    pub fn dictionary<'a>(
        self,
        entries: impl IntoIterator<Item = (&'a CStr, Option<Owned>)>,
    ) -> Option<Owned> {
        // SAFETY: the dictionary takes a reference of its own to each value.
        unsafe {
            let dictionary = self.own((self.0.PyDict_New)())?;
            for (key, value) in entries {
                ((self.0.PyDict_SetItemString)(dictionary.raw(), key.as_ptr(), value?.raw()) == 0)
                    .then_some(())?;
            }
            Some(dictionary)
        }
    }

    pub fn function(self, method: &'static Method) -> Option<Owned> {
        // SAFETY: the definition lives for ever.
        unsafe { self.own((self.0.PyCFunction_NewEx)(method, null_mut(), null_mut())) }
    }

    /// Clears the exception and describes it. Its traceback, and all that its frames held, goes with it.
    pub fn take_error(self) -> String {
        let [mut class, mut value, mut traceback] = [null_mut(); 3];
        // SAFETY: the three references that are fetched are ours.
        unsafe {
            (self.0.PyErr_Fetch)(&mut class, &mut value, &mut traceback);
            (self.0.PyErr_NormalizeException)(&mut class, &mut value, &mut traceback);
            let (_class, value, traceback) = (self.own(class), self.own(value), self.own(traceback));
            let what = value.and_then(|value| value.repr()).unwrap_or_default();
            let last = std::iter::successors(traceback, |entry| entry.attribute(c"tb_next"))
                .filter_map(|entry| entry.attribute(c"tb_frame").or_else(|| self.cleared()))
                .last();
            (self.0.PyErr_Clear)();
            let place = last.and_then(|frame| frame.repr()).unwrap_or_default();
            (self.0.PyErr_Clear)();
            format!("{what},{}", place.split_once(',').unwrap_or_default().1.trim_end_matches('>'))
        }
    }

    pub fn cleared<T>(self) -> Option<T> {
        // SAFETY: the GIL is held.
        unsafe { (self.0.PyErr_Clear)() };
        None
    }

    /// Runs `wait` while other threads have the GIL.
    pub fn without_gil(self, wait: impl FnOnce()) {
        // SAFETY: the GIL is taken back before anything here is used again.
        unsafe {
            let state = (self.0.PyEval_SaveThread)();
            wait();
            (self.0.PyEval_RestoreThread)(state);
        }
    }
}

impl Owned {
    pub fn raw(&self) -> Raw {
        self.1.as_ptr()
    }

    pub fn into_raw(self) -> Raw {
        std::mem::ManuallyDrop::new(self).raw()
    }

    pub fn attribute(&self, name: &CStr) -> Option<Owned> {
        // SAFETY: it returns a new reference.
        unsafe { self.0.own((self.0.0.PyObject_GetAttrString)(self.raw(), name.as_ptr())) }
    }

    pub fn set_attribute(&self, name: &CStr, value: &Owned) -> Option<()> {
        // SAFETY: both objects are live.
        (unsafe { (self.0.0.PyObject_SetAttrString)(self.raw(), name.as_ptr(), value.raw()) } == 0)
            .then_some(())
    }

    /// Takes at most five arguments.
    pub fn call(&self, arguments: &[&Owned]) -> Option<Owned> {
        let format = [c"()", c"(O)", c"(OO)", c"(OOO)", c"(OOOO)", c"(OOOOO)"][arguments.len()];
        let [a, b, c, d, e] = std::array::from_fn(|at| arguments.get(at).map_or(null_mut(), |one| one.raw()));
        // SAFETY: the format reads as many objects as there are arguments.
        unsafe {
            let tuple = self.0.own((self.0.0.Py_BuildValue)(format.as_ptr(), a, b, c, d, e))?;
            self.0.own((self.0.0.PyObject_CallObject)(self.raw(), tuple.raw()))
        }
    }

    /// The items of a list or a tuple.
    pub fn items(&self) -> impl Iterator<Item = Owned> {
        // SAFETY: each item is a new reference.
        unsafe {
            (0..(self.0.0.PySequence_Size)(self.raw()))
                .filter_map(|index| self.0.own((self.0.0.PySequence_GetItem)(self.raw(), index)))
        }
    }

    pub fn as_number(&self) -> usize {
        // SAFETY: the object is live.
        unsafe { (self.0.0.PyLong_AsSize_t)(self.raw()) }
    }

    /// The contents of a `bytes` with no NUL in it. Anything else gives `None` and no exception.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: the contents end in NUL, and live as long as the object.
        unsafe {
            let start = (self.0.0.PyBytes_AsString)(self.raw());
            if start.is_null() { self.0.cleared() } else { Some(CStr::from_ptr(start).to_bytes()) }
        }
    }

    fn repr(&self) -> Option<String> {
        // SAFETY: the contents end in NUL, and live as long as `text`.
        unsafe {
            let text = self.0.own((self.0.0.PyObject_Repr)(self.raw()))?;
            let start = NonNull::new((self.0.0.PyUnicode_AsUTF8)(text.raw()).cast_mut())?;
            Some(CStr::from_ptr(start.as_ptr()).to_string_lossy().into_owned())
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the reference is ours. A thread that Python is ending has lost the GIL, and leaves it be.
        unsafe {
            if (self.0.0.Py_IsInitialized)() != 0 {
                (self.0.0.Py_DecRef)(self.raw());
            }
        }
    }
}
