//! A thread's memory of origin ids, so that a known stack needs no lock.

use rustc_hash::FxHashMap;

use super::thread::Local;
use super::{framework, native_walks, observers};
use crate::prefetch::prefetch;
use crate::pytorch;
use vramtrace_capture::{ChainId, Kind, Origin, OriginId, OwnerId, Space};

const MAX_REMEMBERED: usize = 1 << 17;

#[derive(Default)]
pub struct KnownOrigins {
    /// By native chain: the last origin of a stack with no Python frames, which is the case that must be fastest.
    native: Vec<(OwnerId, Space, OriginId)>,
    all: FxHashMap<Origin, OriginId>,
    /// By origin: the one that came next last time. A step repeats, so that is nearly always the one to come.
    successors: Vec<(Origin, OriginId)>,
    previous: OriginId,
}

impl Local {
    /// See [`Entry::origin`](super::Entry::origin).
    #[inline(always)]
    pub fn arrive(&mut self, space: Space, owner: OwnerId) -> OriginId {
        let origin = self.origin_here(space, owner);
        self.writer.arrive(origin);
        native_walks::walk_if_due(space.kind);
        origin
    }

    #[inline(always)]
    pub fn origin_here(&mut self, space: Space, owner: OwnerId) -> OriginId {
        let trace = self.tracer.trace(&**self.writer.ledger().catalog());
        let mut owner = if owner == OwnerId::NONE { self.scope } else { owner };
        if trace.python != ChainId::NONE && owner == OwnerId::NONE {
            owner = self.python_owner();
        }
        let is_native = trace.python == ChainId::NONE && self.backward.is_none();
        if is_native
            && let Some(&(known_owner, known_space, id)) = self.origins.native.get(trace.native.0 as usize)
            && (known_owner, known_space) == (owner, space)
            && id != OriginId::NONE
        {
            return id;
        }
        let origin =
            Origin { space, native: trace.native, python: trace.python, backward: self.backward, owner };
        if is_native { self.look_up(origin, true) } else { self.follow(origin) }
    }

    /// The framework's work between two allocations pushes our tables out of the processor's cache. So this also
    /// fetches what the next allocation is expected to need.
    #[inline(never)]
    fn follow(&mut self, origin: Origin) -> OriginId {
        let previous = self.origins.previous;
        let id = match self.origins.successors.get(previous.0 as usize) {
            Some(&(expected, id)) if expected == origin && id != OriginId::NONE => id,
            _ => {
                let id = self.look_up(origin, false);
                *grown_to(&mut self.origins.successors, previous.0) = (origin, id);
                id
            }
        };
        self.origins.previous = id;
        if let Some(&(_, next)) = self.origins.successors.get(id.0 as usize) {
            self.origins.successors.get(next.0 as usize).inspect(|it| prefetch(*it));
            self.writer.expect(next);
        }
        self.tracer.expect_next();
        id
    }

    #[inline(never)]
    fn python_owner(&mut self) -> OwnerId {
        if let Some(path) = self.tracer.new_python_scope() {
            let catalog = self.writer.ledger().catalog();
            self.python_scope = if path.is_empty() { OwnerId::NONE } else { catalog.lock().owner(&path) };
        }
        self.python_scope
    }

    pub fn bare_origin(&mut self, space: Space) -> OriginId {
        self.look_up(Origin { space, ..Origin::default() }, false)
    }

    #[inline(never)]
    pub fn look_up(&mut self, origin: Origin, is_native: bool) -> OriginId {
        let id = self.origins.all.get(&origin).copied().unwrap_or_else(|| self.learn(origin));
        if is_native {
            *grown_to(&mut self.origins.native, origin.native.0) = (origin.owner, origin.space, id);
        }
        id
    }

    #[cold]
    fn learn(&mut self, asked: Origin) -> OriginId {
        let mut catalog = self.writer.ledger().catalog().lock();
        let mut origin = asked;
        if matches!(origin.space.kind, Kind::FrameworkPages | Kind::Direct)
            && framework::takes_framework_pages()
        {
            origin.space.kind = Kind::FrameworkPages;
        } else if origin.space.kind == Kind::FrameworkPages
            && !(catalog.may_pass_through(origin.native, "libc10_cuda") && pytorch::has_cache())
        {
            origin.space.kind = Kind::Direct;
        }
        let id = catalog.origin(origin);
        drop(catalog);
        if self.origins.all.len() == MAX_REMEMBERED {
            self.origins.all.clear();
        }
        self.origins.all.insert(asked, id);
        if origin.python != ChainId::NONE {
            observers::python_allocated();
        }
        id
    }
}

fn grown_to<T: Clone + Default>(table: &mut Vec<T>, index: u32) -> &mut T {
    let index = index as usize;
    if index >= table.len() {
        table.resize(index + 1, T::default());
    }
    &mut table[index]
}
