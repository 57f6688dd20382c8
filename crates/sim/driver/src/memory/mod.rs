//! The address space: which ranges are allocated, of what kind, and who may touch them.

pub mod array;
pub mod backing;
pub mod budget;
mod direct;
pub mod ipc;
pub mod os;
pub mod piece;
pub mod plain;
pub mod pointer;
pub mod pool;
mod ranges;
pub mod vmm;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::abi::{AccessDescription, INVALID_DEVICE, INVALID_VALUE, Result, require};
use crate::config::{MAX_DEVICES, config};
use crate::device;
use crate::handles::next_id;
use backing::Backing;
use budget::Charge;

/// What each device may do with a pool or a mapping: 0 nothing, 1 read, 3 write too.
#[derive(Clone, Copy, Default)]
pub struct Access(pub [u8; MAX_DEVICES]);

impl Access {
    pub const READ_WRITE: u8 = 3;

    pub fn allows(self, device: usize, writes: bool) -> bool {
        self.0[device] == Self::READ_WRITE || self.0[device] != 0 && !writes
    }

    pub fn with(mut self, changes: &[AccessDescription], owner: usize) -> Result<Self> {
        for change in changes {
            let device = device::at(change.location)?;
            require(matches!(change.flags, 0 | 1 | 3), INVALID_VALUE)?;
            require(device == owner || config().peers, INVALID_DEVICE)?;
            self.0[device] = change.flags as u8;
        }
        Ok(self)
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Plain,
    Managed,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
    Pooled {
        pool: u64,
    },
    Mapped {
        handle: u64,
        access: Access,
    },
    /// Another process's allocation.
    Imported {
        export: ipc::Export,
        opens: u32,
    },
}

pub struct Region {
    pub start: u64,
    pub bytes: u64,
    pub kind: Kind,
    pub device: usize,
    /// Zero for memory that outlives contexts.
    pub context: u64,
    /// Never repeated.
    pub buffer_id: u64,
    pub sync_memops: bool,
    pub backing: Arc<Backing>,
}

impl Region {
    pub fn new(backing: Arc<Backing>, bytes: u64, kind: Kind, device: usize, context: u64) -> Self {
        Self {
            start: backing.address,
            bytes,
            kind,
            device,
            context,
            buffer_id: next_id(),
            sync_memops: false,
            backing,
        }
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes
    }

    pub fn is_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned { .. } | Kind::Registered { .. })
    }
}

pub struct Memory {
    /// By start address.
    pub regions: BTreeMap<u64, Region>,
    /// Sizes by start address.
    reservations: BTreeMap<u64, u64>,
    physical: BTreeMap<u64, vmm::Physical>,
    /// CUDA arrays, each with the id of its context.
    arrays: BTreeMap<u64, (u64, Charge)>,
    pools: BTreeMap<u64, pool::Pool>,
    device_pools: BTreeMap<usize, pool::DevicePools>,
    /// Allocations made during graph capture, by address. Each is a region only between its graph's
    /// allocation and free nodes.
    graph_owned: BTreeMap<u64, Weak<Backing>>,
}

impl Memory {
    pub const fn new() -> Self {
        Self {
            regions: BTreeMap::new(),
            reservations: BTreeMap::new(),
            physical: BTreeMap::new(),
            arrays: BTreeMap::new(),
            pools: BTreeMap::new(),
            device_pools: BTreeMap::new(),
            graph_owned: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, region: Region) -> u64 {
        let start = region.start;
        self.regions.insert(start, region);
        start
    }

    pub fn containing(&self, address: u64) -> Option<&Region> {
        self.regions
            .range(..=address)
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| address < region.end())
    }

    pub fn overlaps(&self, start: u64, end: u64) -> bool {
        self.regions.range(..end).next_back().is_some_and(|(_, region)| region.end() > start)
    }

    /// The start and size of the reservation around an address.
    pub fn reservation(&self, address: u64) -> Option<(u64, u64)> {
        let (&start, &bytes) = self.reservations.range(..=address).next_back()?;
        (address - start < bytes).then_some((start, bytes))
    }

    /// Whether an address is in no live region but is still a device address.
    pub fn is_stale(&self, address: u64) -> bool {
        let graph_owned =
            self.graph_owned.range(..=address).next_back().and_then(|(_, backing)| backing.upgrade());
        self.reservation(address).is_some()
            || backing::was_freed(address)
            || graph_owned.is_some_and(|backing| address - backing.address < backing.bytes)
    }

    /// Takes device memory, from the pools' unused part if need be.
    pub fn charge(&mut self, device: usize, bytes: u64) -> Result<Charge> {
        let mut charge = Charge::none(device);
        charge.resize(bytes).or_else(|_| {
            self.empty_pools(device);
            charge.resize(bytes)
        })?;
        Ok(charge)
    }

    pub fn forget_context(&mut self, context: u64) {
        self.regions.retain(|_, region| region.context != context || context == 0);
        self.arrays.retain(|_, (owner, _)| *owner != context);
    }
}
