//! The device's figures. Each arena counts its own live bytes, so that the fast path shares no counter.

use std::sync::Arc;

use super::arena::Arena;
use super::device::{Device, Usage};
use super::state::{Meter, Pool};

impl<D: Device> Pool<D> {
    #[cold]
    #[inline(never)]
    pub(super) fn note_peak(&self, arena: &Arena<D>) {
        let Meter { arenas, usage } = &mut *self.meter.lock();
        let used = arena.share.raise_limit(arenas.iter().map(|arena| &arena.share), usage.peak_used);
        usage.peak_used = usage.peak_used.max(used);
    }

    pub(super) fn arenas(&self) -> Vec<Arc<Arena<D>>> {
        self.meter.lock().arenas.clone()
    }

    pub fn usage(&self) -> Usage {
        let meter = self.meter.lock();
        let used = meter.used();
        let Usage { peak_used, reserved, peak_reserved, .. } = meter.usage;
        Usage {
            used,
            peak_used: peak_used.max(used),
            peak_reserved: peak_reserved.max(reserved),
            ..meter.usage
        }
    }

    /// Lowers the peak of live bytes to what is live now.
    pub(crate) fn reset_peak_used(&self) {
        let mut meter = self.meter.lock();
        meter.arenas.iter().for_each(|arena| arena.share.drop_slack());
        meter.usage.peak_used = meter.used();
    }

    /// Lowers the peak of reserved bytes to what is reserved now.
    pub(crate) fn reset_peak_reserved(&self) {
        let usage = &mut self.meter.lock().usage;
        usage.peak_reserved = usage.reserved;
    }
}
