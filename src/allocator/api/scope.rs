//! Scopes, and the check that one has released what it allocated.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use super::backend::{self, Period};
use super::error::{Error, Result};
use super::marks::Diff;
use super::{owners, report};
use vramtrace_capture::{Capture, Level, Moment, OriginId, OwnerId, without_numbers};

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
    let (serial, path) = owners::open(name);
    let outer = backend::set_scope(owners::named(&path));
    Scope { serial, path, outer, began: backend::now(), _this_thread: PhantomData }
}

/// An open [`scope`]. Dropping it also ends any scopes still open inside it.
///
/// It belongs to its thread, so give a future [`in_scope`](crate::InScope::in_scope) instead.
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
    /// Only this thread's allocations count, so tests that run side by side do not fail each other. It gives
    /// [`Error::NotWatching`] rather than pass in a program whose memory vramtrace cannot see.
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
        check_released(&self.path, Period::since(self.began).as_slice())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if owners::close(self.serial) {
            backend::set_scope(self.outer);
        }
    }
}

/// Fails if a block that was allocated in one of `periods` is still live, and still owned within `path`.
pub(super) fn check_released(path: &str, periods: &[Period]) -> Result<()> {
    let is_any_live = backend::any_live_from(periods.to_vec()).ok_or(Error::NotRecording)?;
    backend::require_watching()?;
    if !is_any_live {
        return Ok(());
    }
    let mut capture = report::unresolved()?;
    let levels = unreleased(&capture, path, periods);
    if levels.is_empty() {
        return Ok(());
    }
    crate::ledger::resolve(&mut capture);
    Err(Error::Unreleased {
        scope: path.to_owned(),
        bytes: levels.iter().map(|level| level.bytes).sum(),
        blocks: levels.iter().map(|level| level.blocks).sum(),
        details: Diff::of(&capture, &Moment::default(), &Moment { levels, ..Moment::default() }).to_string(),
    })
}

fn unreleased(capture: &Capture, path: &str, periods: &[Period]) -> Vec<Level> {
    let (mut levels, form) = (BTreeMap::<OriginId, Level>::new(), without_numbers(path));
    for block in capture.blocks.iter().filter(|block| Period::any_made(periods, block)) {
        let origin = capture.origin(block.origin);
        // A block with no owner is one whose label the ledger had no room for.
        let ours = capture.owner(origin.owner).is_none_or(|owner| {
            let is_in =
                |path| owner.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            is_in(path) || is_in(&form)
        });
        if ours && backend::is_in_use_on_device(origin.space.kind) {
            let level = levels.entry(block.origin).or_default();
            *level =
                Level { origin: block.origin, bytes: level.bytes + block.size, blocks: level.blocks + 1 };
        }
    }
    levels.into_values().collect()
}
