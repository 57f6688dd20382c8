//! Whether guard mode is on.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::{Engine, generation};
use crate::options::Options;

static ENABLED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_on() -> bool {
    ENABLED.load(SeqCst) || Options::get().guard
}

impl Engine {
    /// Guards every later allocation.
    pub fn enable_guard() {
        ENABLED.store(true, SeqCst);
        generation::invalidate();
    }
}
