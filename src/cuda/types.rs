//! The driver's handles, structures and constants, as `cuda.h` gives them.
//!
//! Handles are integers, so that they can be compared and sent between threads.

use std::ffi::{c_int, c_uint};

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub usize);
    )*};
}

handles!(ContextHandle, StreamHandle, EventHandle, PoolHandle);

/// A `CUdevice`, which is the device's ordinal.
pub type Ordinal = c_int;
/// A `CUmemGenericAllocationHandle`.
pub type MemoryHandle = u64;

impl ContextHandle {
    pub const NONE: Self = Self(0);
}

impl StreamHandle {
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);

    /// Replaces stream 0 with `default`. Which stream 0 means depends on the entry point that received it.
    #[inline]
    pub fn or(self, default: Self) -> Self {
        if self.0 == 0 { default } else { self }
    }

    /// Whether the handle names a different stream in each context.
    pub fn is_implicit(self) -> bool {
        self == Self::LEGACY || self == Self::PER_THREAD
    }
}

/// `CUmemLocation`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Location {
    pub kind: c_uint,
    pub id: c_int,
}

impl Location {
    const DEVICE: c_uint = 1;

    pub fn of(device: Ordinal) -> Self {
        Self { kind: Self::DEVICE, id: device }
    }

    pub fn device(self) -> Option<Ordinal> {
        (self.kind == Self::DEVICE).then_some(self.id)
    }
}

/// `CUmemAccessDesc`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: c_uint,
}

impl Access {
    pub const NONE: c_uint = 0;
    pub const READ_WRITE: c_uint = 3;
}

/// `CUmemAllocationProp`
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MemoryProperties {
    kind: c_uint,
    handle_types: c_uint,
    pub location: Location,
    windows_metadata: usize,
    compression: u8,
    rdma_capable: u8,
    usage: u16,
    reserved: [u8; 4],
}

const _: () = assert!(size_of::<MemoryProperties>() == size_of::<cudarc::driver::sys::CUmemAllocationProp>());

impl MemoryProperties {
    pub fn on_device(device: Ordinal, rdma_capable: bool) -> Self {
        const PINNED: c_uint = 1;
        Self {
            kind: PINNED,
            handle_types: 0,
            location: Location::of(device),
            windows_metadata: 0,
            compression: 0,
            rdma_capable: rdma_capable.into(),
            usage: 0,
            reserved: [0; 4],
        }
    }
}

/// `CUdevice_attribute`
pub mod device_attribute {
    pub const INTEGRATED: u32 = 18;
    pub const VIRTUAL_MEMORY: u32 = 102;
    pub const RDMA_WITH_VIRTUAL_MEMORY: u32 = 110;
    pub const MEMORY_POOLS: u32 = 115;
}

/// `CUmemPool_attribute`
pub mod pool_attribute {
    pub const INTERNAL_DEPENDENCIES: u32 = 3;
    pub const RELEASE_THRESHOLD: u32 = 4;
    pub const RESERVED: u32 = 5;
    pub const PEAK_RESERVED: u32 = 6;
    pub const USED: u32 = 7;
    pub const PEAK_USED: u32 = 8;
}

/// `CUpointer_attribute`
pub mod pointer_attribute {
    pub const P2P_TOKENS: u32 = 5;
    pub const SYNC_MEMOPS: u32 = 6;
    pub const BUFFER_ID: u32 = 7;
    pub const DEVICE: u32 = 9;
    pub const RANGE_START: u32 = 11;
    pub const RANGE_SIZE: u32 = 12;
    pub const POOL: u32 = 17;
}
