//! Tickets by address, for hooks that have nowhere to keep one.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::{CacheLine, Ticket, Writer};
use crate::ledger::capture::{Block, Kind, OriginId};
use crate::pool::SpinLock;

const TABLE_BITS: u32 = 5;

type Table = SpinLock<FxHashMap<u64, Ticket>>;

#[derive(Default)]
pub struct Addresses(Box<[CacheLine<Table>; 1 << TABLE_BITS]>);

impl Addresses {
    fn table(&self, kind: Kind, key: u64) -> &Table {
        // PyTorch reports a device's tensors one at a time, so they can share a table, which stays in the cache.
        let part = if kind == Kind::Tensor { key >> 32 } else { key };
        &self.0[(part.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize].0
    }
}

/// A tensor can begin where its segment does, so the kind goes in the top byte, which addresses leave free.
fn key(kind: Kind, address: u64) -> u64 {
    let kind = if kind == Kind::FrameworkPages { Kind::Direct } else { kind };
    address ^ (kind as u64) << 56
}

impl Writer {
    /// Like `allocated`. A block that is still tracked at the address was freed unseen, and is ended.
    pub fn track(&mut self, origin: OriginId, kind: Kind, address: u64, size: u64, stream: u64) {
        let key = key(kind, address);
        let ticket = self.in_order(|writer| writer.allocated(origin, address, size, stream));
        let mut table = self.ledger.addresses.table(kind, key).lock();
        let stale = if ticket == 0 { table.remove(&key) } else { table.insert(key, ticket) };
        drop(table);
        if let Some(stale) = stale {
            self.freed(stale);
        }
    }

    pub fn untrack(&mut self, kind: Kind, address: u64) -> Option<Block> {
        let key = key(kind, address);
        let ticket = self.ledger.addresses.table(kind, key).lock().remove(&key)?;
        self.in_order(|writer| writer.freed(ticket))
    }

    /// Forward and backward take turns on two threads, and a trace is only of use if it shows that order.
    #[inline]
    fn in_order<T>(&mut self, record: impl FnOnce(&mut Self) -> T) -> T {
        let time = self.shard.time.load(Relaxed).max(self.ledger.clock.0.load(Relaxed));
        self.shard.time.store(time, Relaxed);
        let result = record(self);
        self.ledger.clock.0.store(self.shard.time.load(Relaxed), Relaxed);
        result
    }
}
