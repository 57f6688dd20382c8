//! Calls that ask about memory and pointers. The driver answers first, and we amend the answer.

use std::ffi::{c_uint, c_void};

use crate::allocator::engine::Engine;
use crate::cuda::Status;
use crate::cuda::types::*;

/// Amends a pointer attribute that the driver has written to `out`.
unsafe fn amend(engine: &Engine, attribute: c_uint, out: *mut c_void, address: u64) {
    let value = match attribute {
        pointer_attribute::RANGE_START => engine.extent(address).map(|block| block.address),
        pointer_attribute::RANGE_SIZE => engine.extent(address).map(|block| block.bytes),
        pointer_attribute::POOL => {
            engine.extent(address).and_then(|block| block.pool).map(|pool| pool.0 as u64)
        }
        pointer_attribute::BUFFER_ID | pointer_attribute::P2P_TOKENS => return engine.expose(address),
        pointer_attribute::SYNC_MEMOPS if !out.is_null() && engine.has_sync_memops(address) => {
            // SAFETY: the driver has just written false there, in a byte or in a little-endian word.
            return unsafe { out.cast::<u8>().write(1) };
        }
        _ => None,
    };
    // SAFETY: each of the three attributes is eight bytes.
    unsafe { replace(out.cast(), value) };
}

unsafe fn replace(out: *mut u64, value: Option<u64>) {
    if let Some(value) = value.filter(|_| !out.is_null()) {
        // SAFETY: the caller gives a pointer that the driver has just written through.
        unsafe { out.write_unaligned(value) };
    }
}

hooks! {
    fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) |engine, forward| {
        engine.memory_info(forward).map(|idle| replace(free, free.as_ref().map(|free| free + idle))).into()
    }

    fn cuMemPoolGetAttribute(pool: PoolHandle, attribute: c_uint, out: *mut c_void) |engine, forward| {
        let status = forward();
        if status.is_success() && let Some(share) = engine.pool_share(pool, attribute) {
            replace(out.cast(), Some(out.cast::<u64>().read_unaligned() + share));
        }
        status
    }

    fn cuMemGetAddressRange_v2(base: *mut u64, bytes: *mut u64, address: u64) |engine, forward| {
        let status = forward();
        if status.is_success() && let Some(block) = engine.extent(address) {
            replace(base, Some(block.address));
            replace(bytes, Some(block.bytes));
        }
        status
    }

    fn cuPointerGetAttribute(out: *mut c_void, attribute: c_uint, address: u64) |engine, forward| {
        forward().result().map(|()| amend(engine, attribute, out, address)).into()
    }

    fn cuPointerGetAttributes(
        count: c_uint, attributes: *const c_uint, outs: *const *mut c_void, address: u64
    ) |engine, forward| {
        let amend_each = |index| amend(engine, *attributes.add(index), *outs.add(index), address);
        forward().result().map(|()| (0..count as usize).for_each(amend_each)).into()
    }

    fn cuPointerSetAttribute(value: *const c_void, attribute: c_uint, address: u64) |engine, forward| {
        match forward() {
            Status::NOT_SUPPORTED if attribute == pointer_attribute::SYNC_MEMOPS && !value.is_null() => {
                engine.set_sync_memops(address, value.cast::<c_uint>().read_unaligned() != 0).into()
            }
            status => status.result().map(|()| engine.expose(address)).into(),
        }
    }

    fn cuIpcGetMemHandle(out: *mut c_void, address: u64) |engine, forward| {
        forward().result().map(|()| engine.expose(address)).into()
    }

    fn cuMemGetHandleForAddressRange(
        out: *mut c_void, address: u64, bytes: u64, kind: c_uint, flags: u64
    ) |engine, forward| {
        forward().result().map(|()| engine.expose(address)).into()
    }
}
