//! What the walk may ask of the shim. `python/vramtrace/_walk/shim.py` describes each function.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace::allocator::record;

use super::api::{Method, Raw};
use super::object::{Owned, Python};
use super::{budget, gradients, preserved, scan, walk};

macro_rules! methods {
    ($($name:literal => $function:ident),* $(,)?) => {
        [$({
            unsafe extern "C-unwind" fn call(gc: Raw, arguments: Raw) -> Raw {
                // SAFETY: Python calls this with the GIL held and a tuple of arguments. Only the walk has it,
                // and the walk passes addresses of live objects.
                unsafe { Python::held().and_then(|python| $function(python, gc, arguments)) }
                    .map_or(null_mut(), Owned::into_raw)
            }
            ($name, Method::new($name, call))
        }),*]
    };
}

static METHODS: [(&CStr, Method); 8] = methods! {
    c"scan" => scan,
    c"words" => words,
    c"objects" => objects,
    c"attributes" => attributes,
    c"watch_gradients" => watch_gradients,
    c"gradient" => gradient,
    c"overtime" => overtime,
    c"warn" => warn,
};

/// The object that the walk calls them on. Each is bound to the `gc` module.
pub fn shim(python: Python, gc: &Owned) -> Option<Owned> {
    // SAFETY: each call returns a new reference, and the definitions live for ever.
    unsafe {
        let shim = python.own((python.0.PyModule_New)(c"vramtrace shim".as_ptr()))?;
        for (name, method) in &METHODS {
            shim.set_attribute(
                name,
                &python.own((python.0.PyCFunction_NewEx)(method, gc.raw(), null_mut()))?,
            )?;
        }
        Some(shim)
    }
}

/// Reads the arguments into the given variables, or returns `None`.
macro_rules! parse {
    ($python:ident, $arguments:ident, $format:literal, $($name:ident: $kind:ty),+) => {
        $(let mut $name: $kind = std::mem::zeroed();)+
        (($python.0.PyArg_ParseTuple)($arguments, $format.as_ptr(), $(&raw mut $name),+) != 0).then_some(())?;
    };
}

unsafe fn scan(python: Python, gc: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variables. Once `get_objects` has returned, no Python code runs until we
    // hold a reference to each object found, so the pointers that are borrowed meanwhile stay good.
    unsafe {
        parse!(python, arguments, c"OOOOpp", near: Raw, far: Raw, types: Raw, fixes: Raw, buffers: c_int, is_whole: c_int);
        let pair = |pair: Owned| Some((pair.items().next()?.raw(), pair.items().nth(1)?));
        let fixes: FxHashMap<_, _> = python.share(fixes)?.items().filter_map(pair).collect();
        let borrowed = |list: Option<Owned>| Some(list?.items().map(|item| item.raw()).collect::<Vec<_>>());
        let [near, far, types] = [near, far, types].map(|list| borrowed(python.share(list)));
        let tracked = match is_whole {
            0 => None,
            _ => Some(borrowed(python.share(gc)?.attribute(c"get_objects")?.call(&[]))?),
        };
        let starts = scan::Starts { near: &near?, far: &far?, tracked: tracked.as_deref() };
        let blocks = if buffers != 0 { walk::HEAP_BLOCKS.take() } else { FxHashSet::default() };
        let found = scan::scan(python, starts, &types?, &blocks);
        let hold = |object: Raw| match fixes.get(&(*object).class) {
            Some(fix_weakref) => preserved::hold(python, object, fix_weakref),
            None => python.share(object),
        };
        let held = found
            .objects
            .into_iter()
            .zip(found.states)
            .filter_map(|(object, state)| Some((hold(object)?, state)));
        let (objects, states): (Vec<_>, Vec<_>) = held.unzip();
        python.list([
            python.list(objects.into_iter().map(Some)),
            python.bytes(&states),
            python.optional_text(found.partial.as_deref()),
        ])
    }
}

/// The words at the end of a chain of pointers; none if one of them is null.
unsafe fn read<'a>(python: Python, mut address: usize, through: Raw, count: usize) -> Option<&'a [usize]> {
    // SAFETY: as the walk promises.
    unsafe {
        for index in python.share(through)?.items() {
            if address != 0 {
                address = (address as *const usize).add(index.as_number()).read();
            }
        }
        Some(if address == 0 { &[] } else { std::slice::from_raw_parts(address as *const usize, count) })
    }
}

unsafe fn words(python: Python, _: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variables.
    unsafe {
        parse!(python, arguments, c"kOk", address: usize, through: Raw, count: usize);
        python.list(read(python, address, through, count)?.iter().map(|&word| python.number(word)))
    }
}

unsafe fn objects(python: Python, _: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variables, and the words are null or references.
    unsafe {
        parse!(python, arguments, c"kOkk", address: usize, through: Raw, first: usize, count: usize);
        let words = read(python, address, through, first + count)?.iter().skip(first);
        python.list(words.map(|&word| python.share(word as Raw).or_else(|| python.none())))
    }
}

unsafe fn attributes(python: Python, _: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variable. An object with no dictionary gives an exception.
    unsafe {
        parse!(python, arguments, c"O", owner: Raw);
        let names = python.own((python.0.PyObject_GenericGetDict)(owner, null_mut()));
        names.or_else(|| python.cleared()).or_else(|| python.none())
    }
}

unsafe fn watch_gradients(python: Python, _: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variable, and the walk passes `TensorBase`.
    unsafe {
        parse!(python, arguments, c"O", class: Raw);
        gradients::watch(python, class);
    }
    python.none()
}

unsafe fn gradient(python: Python, _: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variables.
    unsafe {
        parse!(python, arguments, c"OO", read: Raw, tensor: Raw);
        if gradients::is_being_set(python, tensor) {
            return python.none();
        }
        python.share(read)?.call(&[&python.share(tensor)?])
    }
}

unsafe fn overtime(python: Python, _: Raw, _: Raw) -> Option<Owned> {
    if walk::is_overtaken() {
        return python.text("backward could not wait for it any longer");
    }
    // The rest of the cap is for writing the answer and letting go of what was found.
    python.optional_text(budget::overtime(0.8).as_deref())
}

unsafe fn warn(python: Python, _: Raw, arguments: Raw) -> Option<Owned> {
    // SAFETY: the format matches the variable, which then points to a string that ends in NUL.
    unsafe {
        parse!(python, arguments, c"s", message: *const c_char);
        record::warn(&CStr::from_ptr(message).to_string_lossy());
    }
    python.none()
}
