//! The bookkeeping of the synchronous cache: whole driver allocations, by context and size class.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::contexts::Orphan;
use super::recorder;
use crate::allocator::record::Ticket;
use crate::cuda::Context;
use crate::cuda::types::Ordinal;

/// A device's idle blocks may add up to this, or to its memory over `DEVICE_DIVISOR` if that is less.
const MAX_IDLE_BYTES: u64 = 1 << 30;
const DEVICE_DIVISOR: u64 = 16;
const MAX_IDLE_BLOCKS: usize = 4096;

pub(super) fn idle_limit(total_memory: u64) -> u64 {
    MAX_IDLE_BYTES.min(total_memory / DEVICE_DIVISOR)
}

/// Rounds a request up to its size class. That adds at most an eighth, and never another 2 MiB page.
pub(super) fn class_of(bytes: u64) -> Option<u64> {
    let step = (1 << bytes.checked_ilog2()?) / 8;
    bytes.checked_next_multiple_of(u64::clamp(step, 512, 2 << 20))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Live {
        bytes: u64,
        ticket: Ticket,
    },
    /// Freed, and waiting for the work that may still use it.
    Draining,
    Idle {
        since: u64,
    },
}

pub(super) struct Segment {
    pub address: u64,
    pub class: u64,
    pub context: Arc<Context>,
    pub pages: Ticket,
    pub state: State,
    /// The block was exported or identified to another party, so it must not be reused.
    pub exposed: bool,
}

#[derive(Default)]
struct Idle {
    /// Addresses, oldest first.
    by_age: BTreeMap<u64, u64>,
    bytes: u64,
}

#[derive(Default)]
pub(super) struct Cache {
    segments: BTreeMap<u64, Segment>,
    /// Idle addresses by context id and class, oldest first.
    free_lists: FxHashMap<(u64, u64), Vec<u64>>,
    idle: FxHashMap<Ordinal, Idle>,
    clock: u64,
}

impl Cache {
    pub fn insert(&mut self, segment: Segment) {
        // The driver has reused this address, so its old block was freed by a call that we do not hook.
        if let Some(stale) = self.remove(segment.address) {
            stale.forget();
        }
        self.segments.insert(segment.address, segment);
    }

    pub fn around(&mut self, address: u64) -> Option<&mut Segment> {
        self.segments
            .range_mut(..=address)
            .next_back()
            .map(|(_, segment)| segment)
            .filter(|segment| address - segment.address < segment.class)
    }

    /// Takes the most recently freed block of this class. The caller marks it live.
    pub fn reuse(&mut self, context: &Context, class: u64) -> Option<&mut Segment> {
        let address = *self.free_lists.get(&(context.id, class))?.last()?;
        self.take_from_free_list(address);
        self.segments.get_mut(&address)
    }

    /// Makes a drained block idle, and removes the oldest blocks that are then over the limit.
    pub fn make_idle(&mut self, address: u64, limit: u64) -> Vec<Segment> {
        let Some(segment) =
            self.segments.get_mut(&address).filter(|segment| segment.state == State::Draining)
        else {
            return Vec::new();
        };
        self.clock += 1;
        segment.state = State::Idle { since: self.clock };
        self.free_lists.entry((segment.context.id, segment.class)).or_default().push(address);
        let device = segment.context.device;
        let idle = self.idle.entry(device).or_default();
        idle.by_age.insert(self.clock, address);
        idle.bytes += segment.class;
        self.evict(device, limit)
    }

    pub fn evict(&mut self, device: Ordinal, keep: u64) -> Vec<Segment> {
        std::iter::from_fn(|| {
            let idle = self
                .idle
                .get(&device)
                .filter(|idle| idle.bytes > keep || idle.by_age.len() > MAX_IDLE_BLOCKS)?;
            self.remove(*idle.by_age.first_key_value()?.1)
        })
        .collect()
    }

    pub fn remove(&mut self, address: u64) -> Option<Segment> {
        self.take_from_free_list(address);
        self.segments.remove(&address)
    }

    fn take_from_free_list(&mut self, address: u64) -> Option<()> {
        let segment = self.segments.get_mut(&address)?;
        let State::Idle { since } = segment.state else { return None };
        segment.state = State::Draining;
        let idle = self.idle.get_mut(&segment.context.device)?;
        idle.by_age.remove(&since);
        idle.bytes -= segment.class;
        let free_list = self.free_lists.get_mut(&(segment.context.id, segment.class))?;
        free_list.remove(free_list.iter().rposition(|&other| other == address)?);
        Some(())
    }

    pub fn idle_bytes(&self, device: Ordinal) -> u64 {
        self.idle.get(&device).map_or(0, |idle| idle.bytes)
    }

    pub fn forget_context(&mut self, context: &Context) -> Vec<Orphan> {
        let dead = self.segments.values().filter(|segment| segment.context.id == context.id);
        let addresses: Vec<_> = dead.map(|segment| segment.address).collect();
        let mut orphans = Vec::new();
        for segment in addresses.into_iter().filter_map(|address| self.remove(address)) {
            match segment.state {
                State::Live { ticket, .. } => {
                    orphans.push(Orphan { device: context.device, ticket, pages: segment.pages })
                }
                _ => segment.forget(),
            }
        }
        self.free_lists.retain(|&(id, _), _| id != context.id);
        orphans
    }
}

impl Segment {
    /// Removes the block and its pages from the ledger.
    pub fn forget(&self) {
        if let State::Live { ticket, .. } = self.state {
            recorder::freed(ticket);
        }
        recorder::freed(self.pages);
    }
}

#[cfg(test)]
mod tests {
    use super::class_of;

    #[test]
    fn a_class_fits_and_wastes_little() {
        for bytes in (0..44).flat_map(|shift| [1u64 << shift, (1 << shift) + 1, (3 << shift) - 1]) {
            let class = class_of(bytes).unwrap();
            assert!(class >= bytes && class.is_multiple_of(512), "{bytes}");
            assert!(class - bytes < (bytes / 8).max(512), "{bytes}");
            assert_eq!(class.div_ceil(2 << 20), bytes.div_ceil(2 << 20), "{bytes}");
            assert_eq!(class_of(class), Some(class));
        }
        assert_eq!((class_of(0), class_of(u64::MAX)), (None, None));
    }
}
