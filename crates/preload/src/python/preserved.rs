//! Takes a safe hold on tensors and storages that only C++ refers to.
//!
//! Before PyTorch 2.10 the Python object of such a tensor belongs to the C++ one, and does not keep it alive. Any
//! thread may destroy that, without the GIL. PyTorch's `_fix_weakref` turns the ownership round, but only works on
//! a tensor whose destruction has not begun.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::api::Raw;
use super::object::{Owned, Python};

/// A Python tensor or storage, with its `c10::MaybeOwned`. From 2.10 a pointer stands where the flag did.
#[repr(C)]
struct Wrapper {
    header: [usize; 2],
    is_borrowed: usize,
    target: *const Target,
}

/// A `c10::intrusive_ptr_target`.
#[repr(C)]
struct Target {
    methods: usize,
    references: AtomicU32,
}

/// A reference that keeps the C++ object alive too, or `None` if that is on its way out.
///
/// # Safety
/// `object` is a live tensor or storage, and `fix_weakref` its base class's method.
pub unsafe fn hold(python: Python, object: Raw, fix_weakref: &Owned) -> Option<Owned> {
    // SAFETY: a target's destructor waits for the GIL, to let go of the wrapper, before its memory is freed. While
    // we have added to its count, that destructor does not start.
    unsafe {
        let (wrapper, held) = (object.cast::<Wrapper>(), python.share(object)?);
        if (*wrapper).is_borrowed != 1 {
            return Some(held);
        }
        let references = &(*wrapper).target.as_ref()?.references;
        references.fetch_update(SeqCst, SeqCst, |count| (count != 0).then(|| count + 1)).ok()?;
        fix_weakref.call(&[&held]).or_else(|| python.cleared());
        references.fetch_sub(1, SeqCst);
        ((*wrapper).is_borrowed != 1).then_some(held)
    }
}
