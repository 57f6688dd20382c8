//! Where paths begin: modules' globals, every thread's frames, and the interpreter's own tables.

use std::ffi::CStr;

use rustc_hash::FxHashSet;
use vramtrace_capture::Root;
use vramtrace_holders::{Rank, RootReference};

use super::Reader;
use super::classes::Kind;
use super::describe::Describer;
use super::frames::Frame;
use super::heap::{ABSORBED, BARRIER, Heap, LEADS, UNREAD};
use super::labels::shortened;
use super::object::{Object, api};
use crate::python::atexit;

/// More than any function's variables cost.
const COMPREHENSION_COST: u32 = 24;
/// Each library frame takes all that it leads to before the next one in does.
const LIBRARY_FRAME_COST: u32 = 1 << 10;
const LAST_SIGNAL: u32 = 64;

/// A module's globals, or those of code that `exec` or `runpy` runs.
struct Namespace {
    names: Object,
    /// `None` for the main script.
    module: Option<Object>,
}

pub struct Roots {
    modules: Option<Object>,
    namespaces: Vec<Namespace>,
    /// Each is outermost first.
    pub stacks: Vec<Vec<Frame>>,
    /// Frame objects that are read as if they were running.
    failed: Vec<Object>,
    /// Exceptions that are being handled, each with the innermost frame of its thread.
    handled: Vec<(usize, Option<Frame>)>,
}

impl Roots {
    /// With `is_after_failure`, the frames that an exception in hand has left count as running.
    pub fn find(reader: &mut Reader, is_after_failure: bool) -> Self {
        // SAFETY: the interpreter keeps `sys.modules` alive, and a module its dictionary.
        let modules = unsafe { Object::at((api().PyImport_GetModuleDict)()) };
        let mut roots = Self {
            modules,
            namespaces: Vec::new(),
            stacks: Vec::new(),
            failed: Vec::new(),
            handled: Vec::new(),
        };
        let mut seen = FxHashSet::default();
        let mut add = |names: Object, name: Option<Object>| {
            let module =
                name.filter(|name| name.is_string() && !name.is(c"__main__") && !name.is(c"__mp_main__"));
            seen.insert(names).then_some(Namespace { names, module })
        };
        for (name, module) in modules.into_iter().flat_map(Object::entries) {
            roots.namespaces.extend(globals_of(reader, module).and_then(|names| add(names, Some(name))));
        }

        let mut failures = Vec::new();
        for thread in reader.threads() {
            let stack = reader.stack(thread);
            for exception in reader.handled_exceptions(thread) {
                failures.extend(Object::checked(&mut reader.memory, exception).filter(|_| is_after_failure));
                roots.handled.push((exception, stack.last().cloned()));
            }
            roots.stacks.push(stack);
        }
        // The exception that ended the program. At a prompt the program goes on, and it is a holder like any other.
        if roots.loaded(reader, c"sys", c"ps1").is_none() {
            failures.extend(roots.loaded(reader, c"sys", c"last_value"));
        }
        let running: FxHashSet<_> = roots.stacks.iter().flatten().map(|frame| frame.address).collect();
        for exception in failures {
            let objects = traceback_frames(reader, exception);
            let frames = objects.iter().filter_map(|&object| reader.frame_of(object));
            roots.stacks.push(frames.filter(|frame| !running.contains(&frame.address)).collect());
            roots.failed.extend(objects);
        }
        for frame in roots.stacks.iter().flatten() {
            roots
                .namespaces
                .extend(reader.globals(frame).and_then(|names| add(names, names.get(c"__name__"))));
        }
        roots
    }

    /// A name of a module that the program has imported.
    pub fn loaded(&self, reader: &mut Reader, module: &CStr, name: &CStr) -> Option<Object> {
        globals_of(reader, self.modules?.get(module)?)?.get(name)
    }

    pub fn module_files(&self) -> impl Iterator<Item = String> {
        self.namespaces.iter().filter_map(|namespace| namespace.names.get(c"__file__")).map(Object::text)
    }

    pub fn is_importing(&self) -> bool {
        self.stacks.iter().flatten().any(|frame| frame.code.function == "_find_and_load")
    }

    /// Marks the barriers, and numbers the untracked objects that only a frame refers to.
    pub fn prepare(&self, reader: &mut Reader, heap: &mut Heap) {
        for namespace in &self.namespaces {
            heap.admit(reader, namespace.names);
            heap.mark(namespace.names.address(), BARRIER);
        }
        self.failed.iter().for_each(|frame| heap.mark(frame.address(), BARRIER | UNREAD));
        for frame in self.stacks.iter().flatten() {
            // Before 3.11 a frame is an object. From 3.11 it may be the inside of a generator.
            let owner = frame.address.wrapping_sub(reader.classes.layout.frame_of_generator.unwrap_or(0));
            heap.mark(owner, BARRIER | UNREAD);
            heap.codes.insert(frame.code.object);
            for address in reader.variables(frame) {
                if heap.number(address).is_none() {
                    Object::checked(&mut reader.memory, address)
                        .and_then(|object| heap.admit(reader, object));
                }
            }
        }
    }

    /// Adds the roots that lead to a block.
    pub fn describe(&self, describer: &mut Describer) {
        let mut unnamed = Vec::new();
        for frame in self.stacks.iter().flatten() {
            unnamed.extend(
                describer.reader.temporaries(frame).into_iter().map(|address| (address, Some(frame))),
            );
        }
        unnamed.extend(self.handled.iter().map(|(exception, frame)| (*exception, frame.as_ref())));
        // A stale slot may point to any object, but one that is in use is among that object's references.
        let is_outside = |heap: &Heap, address| {
            heap.leading(address).is_some_and(|(object, number)| heap.is_held_from_outside(object, number))
        };
        unnamed.retain(|&(address, _)| is_outside(&describer.heap, address));
        let mut contexts = std::mem::take(&mut describer.heap.contexts);
        contexts.retain(|context| is_outside(&describer.heap, context.address()));

        self.namespaces.iter().for_each(|namespace| namespace.describe(describer));
        self.stacks.iter().for_each(|stack| describe_stack(describer, stack));
        contexts
            .into_iter()
            .for_each(|context| describer.root(context.address(), Rank::Library, 0, |_, _| Root::Context));
        self.describe_tables(describer);
        for (order, (address, frame)) in (0..).zip(unnamed) {
            let function =
                frame.filter(|frame| frame.code.is_function).map(|frame| frame.code.function.clone());
            describer.root(address, Rank::Unnamed, order, |reader, object| Root::Unnamed {
                function,
                class: reader.classes.name(object),
            });
        }
    }

    fn describe_tables(&self, describer: &mut Describer) {
        let (callbacks, table) = atexit::callbacks(&mut describer.reader.memory);
        table.into_iter().for_each(|address| describer.heap.mark(address, ABSORBED));
        let to = describer.table(callbacks);
        describer.picture.roots.push(RootReference { root: Root::AtExit, rank: Rank::Library, cost: 0, to });

        let reader = &mut *describer.reader;
        let Some(get) = self
            .loaded(reader, c"_signal", c"getsignal")
            .filter(|&get| is_built_in(reader, get, b"getsignal"))
        else {
            return;
        };
        for number in 1..=LAST_SIGNAL {
            let api = api();
            // SAFETY: this is `getsignal`, which only reads a table. Small numbers exist already, and the table keeps
            // its own reference to a handler when we give ours back.
            let handler = unsafe {
                let Some(function) = (api.PyCFunction_GetFunction)(get.raw()) else { return };
                let number = (api.PyLong_FromLong)(number.into());
                let handler = function((api.PyCFunction_GetSelf)(get.raw()), number);
                [number, handler].into_iter().for_each(|object| (api.Py_DecRef)(object));
                handler
            };
            describer.root(handler as usize, Rank::Library, 0, |_, _| Root::Signal(number));
        }
    }
}

impl Namespace {
    fn describe(&self, describer: &mut Describer) {
        if !describer.heap.has(self.names, LEADS) {
            return;
        }
        let is_users = || {
            self.names
                .get(c"__file__")
                .is_some_and(|file| file.is_string() && super::is_users_file(&file.text()))
        };
        let (rank, cost) = match self.module {
            None => (Rank::User, 0),
            Some(_) if is_users() => (Rank::User, 2),
            Some(_) => (Rank::Library, 0),
        };
        for (name, value) in self.names.entries() {
            if name.is_string() && describer.heap.leading(value.address()).is_some() {
                let name = shortened(name.text());
                let (cost, module) = (cost + privacy_cost(&name), self.module.map(Object::text));
                describer.root(value.address(), rank, cost, |_, _| Root::Global { module, name });
            }
        }
    }
}

fn describe_stack(describer: &mut Describer, stack: &[Frame]) {
    let mut depth = 0;
    for (order, frame) in (0..).zip(stack) {
        let code = &frame.code;
        // An outer frame's variables last longer, so they make better names.
        let (rank, cost) = match code.is_users {
            // A comprehension's variables name one entry after another, and are gone in a moment.
            true if code.function.ends_with("comp>") || code.function.ends_with("<genexpr>") => {
                (Rank::User, COMPREHENSION_COST)
            }
            true => (Rank::User, 1 + 3 * depth.min(4)),
            false => (Rank::LibraryFrame, LIBRARY_FRAME_COST.saturating_mul(order)),
        };
        depth += u32::from(code.is_users && code.is_function);
        for (name, address) in code.names.iter().zip(describer.reader.variables(frame)) {
            describer.root(address, rank, cost + privacy_cost(name), |_, _| match code.is_function {
                true => Root::Local { function: code.function.clone(), name: shortened(name.clone()) },
                false => Root::Global { module: None, name: shortened(name.clone()) },
            });
        }
    }
}

fn privacy_cost(name: &str) -> u32 {
    3 * u32::from(name.starts_with(['_', '.']))
}

fn globals_of(reader: &mut Reader, module: Object) -> Option<Object> {
    (reader.classes.kind(module) == Kind::Module).then_some(())?;
    // SAFETY: it is a module, which keeps its dictionary alive.
    unsafe { Object::at((api().PyModule_GetDict)(module.raw())) }
}

/// The program may have put a function of its own in a built-in one's place.
fn is_built_in(reader: &mut Reader, function: Object, name: &[u8]) -> bool {
    let memory = &mut reader.memory;
    let own_name = memory.field(function.address(), 2).and_then(|definition| memory.word(definition));
    reader.classes.kind(function) == Kind::BuiltInFunction
        && own_name.is_some_and(|own| memory.name(own) == name)
}

/// Outermost first.
fn traceback_frames(reader: &mut Reader, exception: Object) -> Vec<Object> {
    let (mut frames, [mut next, ..]) = (Vec::new(), exception.exception_fields());
    // A traceback's setter refuses to make a loop.
    while let Some(traceback) =
        next.take().filter(|&traceback| reader.classes.kind(traceback) == Kind::Traceback)
    {
        Heap::referents(reader, traceback, |reader, referent| match reader.classes.kind(referent) {
            Kind::Frame => frames.push(referent),
            _ => next = Some(referent),
        });
    }
    frames
}
