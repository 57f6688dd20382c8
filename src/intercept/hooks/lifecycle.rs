//! Calls that end contexts and streams, wait for them, capture them, or change how a pool behaves.

use std::ffi::{c_int, c_uint, c_void};

use crate::allocator::engine::{Engine, Setting};
use crate::cuda::Status;
use crate::cuda::types::*;

/// What a `cuMemPoolSetAttribute` that has succeeded asked for.
unsafe fn setting(attribute: c_uint, value: *const c_void) -> Option<Setting> {
    // SAFETY: the driver has just read `value` as the type that this attribute has.
    unsafe {
        match attribute {
            pool_attribute::RELEASE_THRESHOLD => {
                Some(Setting::ReleaseThreshold(value.cast::<u64>().read_unaligned()))
            }
            pool_attribute::INTERNAL_DEPENDENCIES => {
                Some(Setting::InternalDependencies(value.cast::<c_int>().read_unaligned() != 0))
            }
            pool_attribute::PEAK_USED => Some(Setting::ResetPeakUsed),
            pool_attribute::PEAK_RESERVED => Some(Setting::ResetPeakReserved),
            _ => None,
        }
    }
}

hooks! {
    fn [cuCtxDestroy, cuCtxDestroy_v2](context: ContextHandle) |engine, forward| {
        engine.destroy_context(context, forward)
    }

    fn cuCtxDetach(context: ContextHandle) |engine, forward| {
        engine.detach_context(context, forward)
    }

    fn cuGreenCtxCreate(out: *mut usize, resources: usize, device: Ordinal, flags: c_uint) |engine, forward| {
        engine.call_with_retry(forward).result().map(|()| engine.green_context_was_created(*out, device)).into()
    }

    fn cuGreenCtxDestroy(green: usize) |engine, forward| {
        engine.destroy_green_context(green, forward)
    }

    fn [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2](device: Ordinal) |engine, forward| {
        engine.release_primary(device, forward)
    }

    fn [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2](device: Ordinal) |engine, forward| {
        engine.reset_primary(device, forward)
    }

    fn cuCtxEnablePeerAccess(peer: ContextHandle, flags: c_uint) |engine, forward| {
        forward().result().map(|()| engine.peer_was_enabled()).into()
    }

    fn [cuStreamDestroy, cuStreamDestroy_v2](stream: StreamHandle) |engine, forward| {
        engine.destroy_stream(stream, forward)
    }

    fn cuCtxSynchronize() |engine, forward| {
        engine.synchronized(forward())
    }

    fn cuCtxSynchronize_v2(context: ContextHandle) |engine, forward| {
        engine.synchronized(forward())
    }

    fn [cuStreamSynchronize, cuStreamSynchronize_ptsz](stream: StreamHandle) |engine, forward| {
        engine.synchronized(forward())
    }

    fn cuEventSynchronize(event: EventHandle) |engine, forward| {
        engine.synchronized(forward())
    }

    fn cuStreamBeginCapture(stream: StreamHandle) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamBeginCapture_ptsz(stream: StreamHandle) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuStreamBeginCapture_v2(stream: StreamHandle, mode: c_uint) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamBeginCapture_v2_ptsz(stream: StreamHandle, mode: c_uint) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuStreamBeginCaptureToGraph(
        stream: StreamHandle, graph: usize, nodes: usize, edges: usize, count: usize, mode: c_uint
    ) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamBeginCaptureToGraph_ptsz(
        stream: StreamHandle, graph: usize, nodes: usize, edges: usize, count: usize, mode: c_uint
    ) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuStreamBeginRecaptureToGraph(
        stream: StreamHandle, mode: c_uint, graph: usize, callback: usize, data: usize
    ) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamBeginRecaptureToGraph_ptsz(
        stream: StreamHandle, mode: c_uint, graph: usize, callback: usize, data: usize
    ) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuStreamBeginCaptureToCig(stream: StreamHandle, parameters: usize) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamBeginCaptureToCig_ptsz(stream: StreamHandle, parameters: usize) |engine, forward| {
        engine.begin_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuStreamEndCaptureToCig(stream: StreamHandle) |engine, forward| {
        engine.end_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamEndCaptureToCig_ptsz(stream: StreamHandle) |engine, forward| {
        engine.end_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuStreamEndCapture(stream: StreamHandle, graph: *mut usize) |engine, forward| {
        engine.end_capture(stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuStreamEndCapture_ptsz(stream: StreamHandle, graph: *mut usize) |engine, forward| {
        engine.end_capture(stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuDeviceSetMemPool(device: Ordinal, pool: PoolHandle) |engine, forward| {
        forward().result().map(|()| Engine::invalidate_stream_caches()).into()
    }

    fn cuMemSetMemPool(location: *const Location, kind: c_uint, pool: PoolHandle) |engine, forward| {
        forward().result().map(|()| Engine::invalidate_stream_caches()).into()
    }

    fn cuMemPoolSetAttribute(pool: PoolHandle, attribute: c_uint, value: *mut c_void) |engine, forward| {
        let status = forward();
        if status.is_success() && let Some(setting) = setting(attribute, value) {
            engine.pool_was_set(pool, setting);
        }
        status
    }

    fn cuMemPoolSetAccess(pool: PoolHandle, access: *const Access, count: usize) |engine, forward| {
        forward().result().and_then(|()| engine.pool_access_changed(pool)).into()
    }

    fn cuMemPoolTrimTo(pool: PoolHandle, keep: u64) |engine, forward| {
        forward().result().map(|()| engine.pool_was_trimmed(pool, keep)).into()
    }
}
