//! Each thread's open scopes, and the owner that its allocations are booked to.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::backend;
use vramtrace_capture::OwnerId;

/// Labels made of step numbers would otherwise grow the cache for ever.
const MAX_CACHED_PATHS: usize = 4096;

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

#[derive(Default)]
struct Thread {
    scopes: Scopes,
    opened: u64,
    ids: FxHashMap<String, OwnerId>,
}

/// The open scopes of a thread, or of a future between two polls.
#[derive(Debug, Default)]
pub struct Scopes {
    /// Outermost first: each one's serial number and the length of its path. A future's own has number 0.
    open: Vec<(u64, usize)>,
    /// The innermost one's path.
    path: String,
}

impl Scopes {
    /// For a future: `name` within the scope that this thread is in now.
    pub fn within_current(name: &str) -> Self {
        let mut scopes = Self { open: Vec::new(), path: with_thread(|thread| thread.scopes.path.clone()) };
        scopes.push(0, name);
        scopes
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Exchanges these scopes with the thread's.
    pub fn swap(&mut self) {
        with_thread(|thread| std::mem::swap(self, &mut thread.scopes));
    }

    fn push(&mut self, serial: u64, name: &str) {
        if !self.path.is_empty() {
            self.path.push('/');
        }
        self.path.push_str(name);
        self.open.push((serial, self.path.len()));
    }

    fn truncate(&mut self, depth: usize) {
        self.open.truncate(depth);
        self.path.truncate(self.open.last().map_or(0, |&(_, length)| length));
    }
}

/// A thread that is ending has no scopes, but its destructors may still allocate.
fn with_thread<T: Default>(act: impl FnOnce(&mut Thread) -> T) -> T {
    THREAD.try_with(|thread| act(&mut thread.borrow_mut())).unwrap_or_default()
}

fn cached_id(ids: &mut FxHashMap<String, OwnerId>, path: &str) -> OwnerId {
    if path.is_empty() {
        return OwnerId::NONE;
    }
    if let Some(&id) = ids.get(path) {
        return id;
    }
    if ids.len() == MAX_CACHED_PATHS {
        ids.clear();
    }
    let id = backend::owner(path.into());
    ids.insert(path.into(), id);
    id
}

/// Opens a scope inside the current one. Returns its serial number and its path.
pub fn open(name: &str) -> (u64, String) {
    with_thread(|thread| {
        thread.opened += 1;
        thread.scopes.push(thread.opened, name);
        (thread.opened, thread.scopes.path.clone())
    })
}

/// Ends a scope and those inside it. Returns whether it was open.
pub fn close(serial: u64) -> bool {
    with_thread(|Thread { scopes, .. }| {
        let depth = scopes.open.iter().position(|&(open, _)| open == serial);
        depth.inspect(|&depth| scopes.truncate(depth)).is_some()
    })
}

/// The owner `label` within this thread's scope. With no label, the recorder uses the scope itself.
#[inline]
pub fn within_scope(label: Option<&str>) -> OwnerId {
    let Some(label) = label else { return OwnerId::NONE };
    with_thread(|Thread { scopes, ids, .. }| {
        scopes.push(0, label);
        let owner = cached_id(ids, &scopes.path);
        scopes.truncate(scopes.open.len() - 1);
        owner
    })
}

pub fn named(path: &str) -> OwnerId {
    with_thread(|thread| cached_id(&mut thread.ids, path))
}
