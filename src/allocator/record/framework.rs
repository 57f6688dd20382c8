//! A Rust framework that divides its own pages and reports its tensors late, as burn does.

use std::sync::OnceLock;

use super::Entry;
use vramtrace_capture::{Origin, OriginId, Space};

static FRAMEWORK: OnceLock<Framework> = OnceLock::new();

pub struct Framework {
    /// Whether the calling thread is the one that takes its pages from the driver.
    pub takes_pages: fn() -> bool,
    /// Records all that it has not reported yet.
    pub catch_up: fn(),
    /// The same as the process exits.
    pub finish: fn(),
}

pub fn set_framework(framework: Framework) {
    let _ = FRAMEWORK.set(framework);
}

pub(super) fn is_set() -> bool {
    FRAMEWORK.get().is_some()
}

/// Whether what this thread takes from the driver is the framework's pages.
pub fn takes_framework_pages() -> bool {
    FRAMEWORK.get().is_some_and(|framework| (framework.takes_pages)())
}

/// Call before answering a question of the program's, outside the recorder.
pub fn catch_up() {
    if let Some(framework) = FRAMEWORK.get() {
        (framework.catch_up)();
    }
}

pub(super) fn finish() {
    if let Some(framework) = FRAMEWORK.get() {
        (framework.finish)();
    }
}

impl Entry {
    /// The origin with an earlier one's stack and owner, in other memory.
    pub fn origin_in(&mut self, space: Space, earlier: OriginId) -> OriginId {
        self.with(|local| {
            let earlier = local.writer.ledger().catalog().lock().origin_of(earlier);
            local.look_up(Origin { space, ..earlier }, false)
        })
    }
}
