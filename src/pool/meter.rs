//! The device's figures, kept without a shared counter on the fast path.
//!
//! Each arena counts its own live bytes and has a ceiling. The ceilings add up to no more than the peak, so
//! only an arena that passes its own need look at the others. The peak is exact, except that calls in
//! progress on other threads at that moment may be counted as before it or after.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::Arena;
use super::device::{Device, Usage};
use super::serve::Pool;

pub struct Meter<D: Device> {
    /// Every arena, open or closed. One that closes is reused, never removed.
    pub arenas: Vec<Arc<Arena<D>>>,
    /// `used` is not kept up to date.
    pub usage: Usage,
}

impl<D: Device> Meter<D> {
    pub fn new() -> Self {
        Self { arenas: Vec::new(), usage: Usage::default() }
    }

    /// Brings the peak up to date and deals out the room under it, half of it to `asker`.
    fn deal(&mut self, asker: Option<&Arena<D>>) {
        self.usage.used = self.arenas.iter().map(|arena| arena.used.load(Relaxed)).sum();
        self.usage.peak_used = self.usage.peak_used.max(self.usage.used);
        let room = self.usage.peak_used - self.usage.used;
        let share = if room == 0 { 0 } else { room / 2 / self.arenas.len() as u64 };
        for arena in &self.arenas {
            let is_asker = asker.is_some_and(|asker| std::ptr::eq(asker, &**arena));
            let extra = if is_asker { room / 2 } else { 0 };
            arena.ceiling.store(arena.used.load(Relaxed) + share + extra, Relaxed);
        }
    }
}

impl<D: Device> Pool<D> {
    #[cold]
    #[inline(never)]
    pub(super) fn note_peak(&self, arena: &Arena<D>) {
        self.meter.lock().deal(Some(arena));
    }

    pub(super) fn arenas(&self) -> Vec<Arc<Arena<D>>> {
        self.meter.lock().arenas.clone()
    }

    pub fn usage(&self) -> Usage {
        let meter = self.meter.lock();
        let used = meter.arenas.iter().map(|arena| arena.used.load(Relaxed)).sum();
        let Usage { peak_used, reserved, peak_reserved, .. } = meter.usage;
        Usage {
            used,
            peak_used: peak_used.max(used),
            peak_reserved: peak_reserved.max(reserved),
            ..meter.usage
        }
    }

    /// Lowers the peak of live bytes to what is live now.
    pub fn reset_peak_used(&self) {
        let mut meter = self.meter.lock();
        meter.usage.peak_used = 0;
        meter.deal(None);
    }

    /// Lowers the peak of reserved bytes to what is reserved now.
    pub fn reset_peak_reserved(&self) {
        let usage = &mut self.meter.lock().usage;
        usage.peak_reserved = usage.reserved;
    }
}
