//! Answers queries about pointers, and notes the blocks that the program exports.

use super::Engine;
use super::cache::State;
use crate::allocator::record::Ticket;
use crate::cuda::Status;
use crate::cuda::types::PoolHandle;

/// A block's range as the program should see it. The driver would give the range of our pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub address: u64,
    pub bytes: u64,
    /// The driver's pool that it would have come from.
    pub pool: Option<PoolHandle>,
}

impl Engine {
    pub fn is_pooled(&self, address: u64) -> bool {
        self.pools.owner_of(address).is_some()
    }

    /// The live block of ours around `address`.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        if let Some((start, bytes, _)) = self.guarded_at(address) {
            let pool = self.pools.owner_of(start).and_then(|home| home.default);
            return Some(Extent { address: start, bytes, pool });
        }
        if let Some(home) = self.pools.owner_of(address) {
            let block = home.pool.block_at(address)?;
            return Some(Extent { address: block.address, bytes: block.bytes, pool: home.default });
        }
        let mut cache = self.cache.lock();
        let segment = cache.around(address)?;
        let State::Live { bytes, .. } = segment.state else { return None };
        Some(Extent { address: segment.address, bytes, pool: None })
    }

    /// Sets `SYNC_MEMOPS` on a block of a pool. The driver refuses that attribute for our pages. So this sets
    /// the equivalent flag on the caller's context, and on every context of the block's device.
    pub fn set_sync_memops(&self, address: u64, is_on: bool) -> Result<(), Status> {
        let home = self.pools.owner_of(address).ok_or(Status::NOT_SUPPORTED)?;
        let block = self.extent(address).ok_or(Status::INVALID_VALUE)?;
        if is_on {
            for context in self.current_context().into_iter().chain(self.contexts_of(home.ordinal)) {
                context.enter(|| self.driver.synchronize_memory_operations()).unwrap_or(Ok(()))?;
            }
        }
        let mut flagged = self.sync_memops.lock();
        // A free does not clear its entry. A later block at that address reads as flagged, and the contexts'
        // flag makes that true.
        if flagged.len() == flagged.capacity() {
            flagged.retain(|&other| home.pool.block_at(other).is_some() || !home.pool.owns(other));
        }
        _ = if is_on { flagged.insert(block.address) } else { flagged.remove(&block.address) };
        Ok(())
    }

    /// Whether [`set_sync_memops`](Self::set_sync_memops) has set it for the block around `address`.
    pub fn has_sync_memops(&self, address: u64) -> bool {
        self.is_pooled(address)
            && self.extent(address).is_some_and(|block| self.sync_memops.lock().contains(&block.address))
    }

    /// The recorder's handle for the live block at `address`.
    pub fn ticket_of(&self, address: u64) -> Option<Ticket> {
        if let Some((.., ticket)) = self.guarded_at(address) {
            return Some(ticket);
        }
        if let Some(home) = self.pools.owner_of(address) {
            return home.pool.block_at(address).map(|block| block.ticket);
        }
        if let Some(State::Live { ticket, .. }) =
            self.cache.lock().around(address).map(|segment| segment.state)
        {
            return Some(ticket);
        }
        self.pass_through.lock().ticket_of(address)
    }

    /// Call before the block around `address` is exported, registered or identified. It is then never cached,
    /// so the other party cannot mistake a later block for it.
    pub fn expose(&self, address: u64) {
        if let Some(segment) = self.cache.lock().around(address) {
            segment.exposed = true;
        }
    }
}
