//! Scopes and owner labels: the path that a thread's allocations are booked to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use rustc_hash::FxHashMap;

use super::backend;
use super::{Diff, Error, Result, report};
use vramtrace_capture::{Capture, Level, Moment, OriginId, OwnerId};

/// Labels made of step numbers would otherwise grow the cache for ever.
const MAX_CACHED_PATHS: usize = 4096;

thread_local! {
    static SCOPES: RefCell<Scopes> = RefCell::default();
}

#[derive(Default)]
struct Scopes {
    /// The open scopes, outermost first: each one's serial number and the length of its path.
    open: Vec<(u64, usize)>,
    opened: u64,
    /// The innermost open scope's path.
    path: String,
    ids: FxHashMap<String, OwnerId>,
}

impl Scopes {
    fn descend(&mut self, name: &str) {
        if !self.path.is_empty() {
            self.path.push('/');
        }
        self.path.push_str(name);
    }

    fn ascend(&mut self) {
        self.path.truncate(self.open.last().map_or(0, |&(_, length)| length));
    }

    fn owner(&mut self) -> OwnerId {
        cached_id(&mut self.ids, &self.path)
    }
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

/// A thread that is ending has no scopes, but its destructors may still allocate.
fn with_scopes<T: Default>(act: impl FnOnce(&mut Scopes) -> T) -> T {
    SCOPES.try_with(|scopes| act(&mut scopes.borrow_mut())).unwrap_or_default()
}

/// The owner `label` within this thread's scope. With no label, the recorder uses the scope itself.
pub(super) fn owner_within(label: Option<&str>) -> OwnerId {
    let Some(label) = label else { return OwnerId::NONE };
    with_scopes(|scopes| {
        scopes.descend(label);
        let owner = scopes.owner();
        scopes.ascend();
        owner
    })
}

pub(super) fn owner_named(path: &str) -> OwnerId {
    with_scopes(|scopes| cached_id(&mut scopes.ids, path))
}

/// Opens a scope: until it is dropped, it owns what this thread allocates.
///
/// Scopes nest into a path such as `epoch/eval`, and an [owner label](super::Allocator::owned_by) goes on the
/// end. Under [`install!`](crate::install) or `vramtrace run` they cover cudarc's and candle's memory too.
///
/// ```no_run
/// # let gpu = vramtrace::Allocator::new(0)?;
/// let _epoch = vramtrace::scope("epoch");
/// let _eval = vramtrace::scope("eval");
/// let logits = gpu.owned_by("logits").alloc_zeros::<f32>(1000)?; // held by epoch/eval/logits
/// # Ok::<(), vramtrace::Error>(())
/// ```
pub fn scope(name: &str) -> Scope {
    let (serial, owner, path) = with_scopes(|scopes| {
        scopes.descend(name);
        scopes.opened += 1;
        scopes.open.push((scopes.opened, scopes.path.len()));
        (scopes.opened, scopes.owner(), scopes.path.clone())
    });
    Scope { serial, path, outer: backend::set_scope(owner), began: backend::now(), _this_thread: PhantomData }
}

/// An open [`scope`]. Dropping it also ends any scopes still open inside it.
///
/// It belongs to its thread, so do not hold one across an `.await`.
#[derive(Debug)]
#[must_use = "a scope ends when it is dropped: keep it with `let _scope = ...`"]
pub struct Scope {
    serial: u64,
    path: String,
    outer: OwnerId,
    began: u64,
    _this_thread: PhantomData<*const ()>,
}

impl Scope {
    /// Ends the scope, which must have released all it allocated. If not, [`Error::Unreleased`] gives the
    /// lines. What was [handed over](super::Buffer::hand_over) to an owner outside it does not count.
    ///
    /// Only this thread's allocations count, so tests that run side by side do not fail each other.
    ///
    /// ```no_run
    /// # let gpu = vramtrace::Allocator::new(0)?;
    /// let request = vramtrace::scope("request");
    /// let scratch = gpu.alloc_zeros::<f32>(1 << 20)?;
    /// let answer = gpu.clone_dtod(&scratch.slice(..10))?;
    /// answer.hand_over("answers");
    /// drop(scratch);
    /// request.close()?;
    /// # Ok::<(), vramtrace::Error>(())
    /// ```
    pub fn close(self) -> Result<()> {
        // SAFETY: gettid has no preconditions.
        let thread = unsafe { libc::gettid() } as u32;
        if !backend::any_live_since(thread, self.began).ok_or(Error::NotRecording)? {
            return Ok(());
        }
        let mut capture = report::unresolved()?;
        let levels = self.unreleased(&capture, thread);
        if levels.is_empty() {
            return Ok(());
        }
        crate::ledger::resolve(&mut capture);
        Err(Error::Unreleased {
            scope: self.path.clone(),
            bytes: levels.iter().map(|level| level.bytes).sum(),
            blocks: levels.iter().map(|level| level.blocks).sum(),
            details: Diff::of(&capture, &Moment::default(), &Moment { levels, ..Moment::default() })
                .to_string(),
        })
    }

    fn unreleased(&self, capture: &Capture, thread: u32) -> Vec<Level> {
        let mut levels = BTreeMap::<OriginId, Level>::new();
        for block in capture.blocks.iter().filter(|block| block.thread == thread && block.birth > self.began)
        {
            let origin = capture.origin(block.origin);
            // A block with no owner is one whose label the ledger had no room for.
            let ours = capture.owner(origin.owner).is_none_or(|owner| {
                owner.strip_prefix(&self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            });
            if ours && backend::is_in_use_on_device(origin.space.kind) {
                let level = levels.entry(block.origin).or_default();
                *level =
                    Level { origin: block.origin, bytes: level.bytes + block.size, blocks: level.blocks + 1 };
            }
        }
        levels.into_values().collect()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let was_open = with_scopes(|scopes| {
            let depth = scopes.open.iter().position(|&(serial, _)| serial == self.serial);
            depth.inspect(|&depth| {
                scopes.open.truncate(depth);
                scopes.ascend();
            })
        });
        if was_open.is_some() {
            backend::set_scope(self.outer);
        }
    }
}
