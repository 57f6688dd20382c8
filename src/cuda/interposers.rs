//! Interposers: other libraries that wrap the driver's functions, such as a cluster's quota layer.
//!
//! Only a library that is loaded ahead of the C library can interpose. All such libraries are loaded at
//! start-up and are never unloaded.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::objects::Object;

fn candidates() -> impl Iterator<Item = Object> {
    Object::in_load_order().take_while(|object| !object.is_named("libc.so"))
}

/// Our position among the possible interposers, in the loader's search order and counting from 1. It is 0 if we
/// were loaded after them.
fn own_position() -> usize {
    let own = Object::own();
    candidates().position(|object| Some(object) == own).map_or(0, |index| index + 1)
}

/// Whether an object is this copy of vramtrace or another of its libraries. One copy never calls through
/// another, since both would record every block.
pub fn is_ours(object: Object) -> bool {
    object.is_named("libvramtrace_") || Some(object) == Object::own()
}

fn is_foreign(object: &Object) -> bool {
    !object.path().is_empty() && !["libvramtrace_", "linux-"].iter().any(|prefix| object.is_named(prefix))
}

/// The libraries that get a call before we do.
pub fn ahead() -> impl Iterator<Item = Object> {
    candidates().take(own_position().saturating_sub(1)).filter(is_foreign)
}

/// The libraries that would get a call if we did not. The driver may be among them.
pub fn behind() -> impl Iterator<Item = Object> {
    candidates().skip(own_position()).filter(is_foreign)
}

pub fn next_definition(name: &CStr) -> Option<usize> {
    behind().find_map(|object| object.function(name))
}

/// One of the loader's functions that we hook.
pub struct LoaderFunction {
    name: &'static CStr,
    glibc: AtomicUsize,
    next: AtomicUsize,
}

pub static DLSYM: LoaderFunction = LoaderFunction::new(c"dlsym");
pub static DLVSYM: LoaderFunction = LoaderFunction::new(c"dlvsym");

impl LoaderFunction {
    const fn new(name: &'static CStr) -> Self {
        Self { name, glibc: AtomicUsize::new(0), next: AtomicUsize::new(0) }
    }

    /// The C library's own definition. Before glibc 2.34 it is in libdl.
    pub fn glibc(&self) -> usize {
        remembered(&self.glibc, || {
            Object::in_load_order()
                .filter(|object| object.is_named("libc.so") || object.is_named("libdl.so"))
                .find_map(|object| object.function(self.name))
        })
    }

    /// The definition that the program would reach if we were not there.
    pub fn next(&self) -> usize {
        remembered(&self.next, || Some(next_definition(self.name).unwrap_or_else(|| self.glibc())))
    }

    pub fn is_interposed(&self) -> bool {
        self.next() != self.glibc()
    }
}

fn remembered(place: &AtomicUsize, find: impl FnOnce() -> Option<usize>) -> usize {
    if place.load(Relaxed) == 0 {
        place.store(find().unwrap_or(0), Relaxed);
    }
    place.load(Relaxed)
}
