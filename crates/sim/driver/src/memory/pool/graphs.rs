//! The memory that graphs allocate, which a pool of its own accounts for.

use super::{Allocation, Pool};
use crate::abi::*;
use crate::memory::Memory;
use crate::work::Work;
use crate::{device, gpu};

impl Memory {
    /// Takes all the memory that a graph's nodes will need at once, since a launch fails before any of them
    /// runs.
    pub fn provide_for(&mut self, nodes: &[Work]) -> Result {
        let mut live: Vec<&Allocation> = Vec::new();
        for node in nodes {
            match node {
                Work::Free(address) => live.retain(|allocation| allocation.backing.address != *address),
                Work::Allocate(new) => {
                    live.push(new);
                    let in_pool = live.iter().filter(|allocation| allocation.pool == new.pool);
                    let bytes = in_pool.map(|allocation| allocation.rounded()).sum();
                    self.take_from(new.pool, bytes)?;
                    self.pool(new.pool)?.used -= bytes;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn with_graph_pool(device: i32, action: impl FnOnce(&mut Pool) -> Result) -> Result {
    let memory = &mut gpu::lock().memory;
    let graphs = memory.pools_of(device::index(device)?)?.graphs;
    action(memory.pool(graphs)?)
}

/// The pool attribute that answers a `CUgraphMem_attribute`.
fn graph_attribute(attribute: u32) -> Result<i32> {
    [7, 8, 5, 6].get(attribute as usize).copied().ok_or(INVALID_VALUE)
}

entry_points! {
    fn cuDeviceGetGraphMemAttribute @11040 (device: i32, attribute: u32, out: Out<u64>) {
        with_graph_pool(device, |pool| pool.attribute(graph_attribute(attribute)?, out))
    }
    fn cuDeviceSetGraphMemAttribute @11040 (device: i32, attribute: u32, value: In<u64>) {
        with_graph_pool(device, |pool| pool.set_attribute(graph_attribute(attribute)?, value))
    }
    fn cuDeviceGraphMemTrim @11040 (device: i32) {
        with_graph_pool(device, |pool| {
            pool.trim_to(0);
            Ok(())
        })
    }
}
