//! An exact peak of bytes that many threads count, with no shared counter. The pool and the ledger both use
//! it.
//!
//! Each counter has a limit, and the limits add up to no more than the peak. So there is no new peak while
//! each keeps within its own, and only one that passes it adds up the others. A call in progress on another
//! thread at that moment may be counted as before the peak or after it.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// One counter. Only one thread at a time changes `live`, which is below zero if it frees what others
/// allocated.
#[derive(Default)]
pub struct Share {
    live: AtomicI64,
    limit: AtomicI64,
}

impl Share {
    /// For bytes that count towards no peak.
    pub fn unlimited() -> Self {
        Self { limit: AtomicI64::new(i64::MAX), ..Self::default() }
    }

    /// Returns whether it is now past its limit. After an allocation, that calls for `raise_limit`.
    #[inline(always)]
    pub fn add(&self, bytes: i64) -> bool {
        let live = self.live().wrapping_add(bytes);
        self.live.store(live, Relaxed);
        live > self.limit()
    }

    #[inline(always)]
    pub fn live(&self) -> i64 {
        self.live.load(Relaxed)
    }

    #[inline(always)]
    pub fn limit(&self) -> i64 {
        self.limit.load(Relaxed)
    }

    fn slack(&self) -> i64 {
        (self.limit() - self.live()).max(0)
    }

    /// Call on every share when the peak is lowered.
    pub fn drop_slack(&self) {
        self.limit.store(self.live(), Relaxed);
    }

    /// Takes the room under `peak` that the others have not been promised, and returns the live bytes of them
    /// all, which may be a new peak. `all` includes this share. The callers must hold one lock.
    pub fn raise_limit<'a>(&self, all: impl Iterator<Item = &'a Self> + Clone, peak: u64) -> u64 {
        let live = all.clone().map(Self::live).sum::<i64>().max(0);
        let peak = live.max(peak as i64);
        let others = all.filter(|share| !std::ptr::eq(*share, self));
        let (spare, promised) = (peak - live, others.clone().map(Self::slack).sum::<i64>());
        // Threads that each free their own blocks settle on limits that they never pass, if none takes more
        // than it needs. One whose blocks others free climbs without end, and would be back at once.
        let is_climbing = self.live() > peak;
        let for_others = promised.min(if is_climbing { spare / 2 } else { spare });
        if for_others < promised {
            for share in others {
                let kept = i128::from(share.slack()) * i128::from(for_others) / i128::from(promised);
                share.limit.store(share.live() + kept as i64, Relaxed);
            }
        }
        self.limit.store(self.live() + spare - for_others, Relaxed);
        live as u64
    }
}
