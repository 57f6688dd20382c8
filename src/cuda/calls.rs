//! Safe wrappers for the driver calls that we make ourselves.
//!
//! The driver validates handles and device addresses. We pass only those that came from the driver or the
//! program.

use std::ffi::{CStr, c_uint};

use super::types::*;
use super::{Driver, Status};

/// Calls an entry point whose pointer arguments are all references to locals.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: each pointer is to a live value of the type that the driver reads or writes.
        unsafe { $driver.$name($($argument),*) }.result()
    };
}

/// Makes a call, and returns the value that it writes through its out pointer.
#[inline]
fn written<T: Default>(call: impl FnOnce(&mut T) -> Result<(), Status>) -> Result<T, Status> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

fn readiness(answer: Result<(), Status>) -> Result<bool, Status> {
    if answer == Err(Status::NOT_READY) { Ok(false) } else { answer.map(|()| true) }
}

/// Devices and contexts.
impl Driver {
    pub fn error_name(&self, status: Status) -> Option<&'static CStr> {
        let mut name = std::ptr::null();
        call!(self.cuGetErrorName(status, &mut name)).ok()?;
        // SAFETY: the driver gives a terminated string that is never freed.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })
    }

    pub fn device_count(&self) -> Ordinal {
        written(|count| call!(self.cuDeviceGetCount(count))).unwrap_or(0)
    }

    pub fn device_name(&self, device: Ordinal) -> String {
        let mut name = [0u8; 256];
        let _ = call!(self.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device));
        CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn device_supports(&self, device: Ordinal, attribute: u32) -> bool {
        written(|value| call!(self.cuDeviceGetAttribute(value, attribute, device)))
            .is_ok_and(|value| value != 0)
    }

    pub fn total_memory(&self, device: Ordinal) -> Result<u64, Status> {
        written(|bytes| call!(self.cuDeviceTotalMem_v2(bytes, device)))
    }

    /// Free and total bytes of the current context's device.
    pub fn memory_info(&self) -> Result<(u64, u64), Status> {
        written(|(free, total): &mut (u64, u64)| call!(self.cuMemGetInfo_v2(free, total)))
    }

    #[inline]
    pub fn current_context(&self) -> ContextHandle {
        written(|context| call!(self.cuCtxGetCurrent(context))).unwrap_or(ContextHandle::NONE)
    }

    #[inline]
    pub fn make_current(&self, context: ContextHandle) -> Result<(), Status> {
        if self.current_context() == context { Ok(()) } else { call!(self.cuCtxSetCurrent(context)) }
    }

    /// Runs `work` with `context` current, and leaves the thread as it was.
    pub fn in_context<T>(
        &self,
        context: ContextHandle,
        work: impl FnOnce() -> Result<T, Status>,
    ) -> Result<T, Status> {
        if self.current_context() == context {
            return work();
        }
        call!(self.cuCtxPushCurrent_v2(context))?;
        let result = work();
        let _ = written(|popped| call!(self.cuCtxPopCurrent_v2(popped)));
        result
    }

    pub fn context_id(&self, context: ContextHandle) -> Result<u64, Status> {
        written(|id| call!(self.cuCtxGetId(context, id)))
    }

    pub fn current_device(&self) -> Result<Ordinal, Status> {
        written(|device| call!(self.cuCtxGetDevice(device)))
    }

    pub fn synchronize_current(&self) -> Result<(), Status> {
        call!(self.cuCtxSynchronize())
    }

    /// Makes the current context's synchronous copies and fills wait until they are done. Needs CUDA 12.1.
    pub fn synchronize_memory_operations(&self) -> Result<(), Status> {
        const SYNC_MEMOPS: c_uint = 0x80;
        // Every context reports this flag, but the driver refuses it in a call that sets flags.
        const MAP_HOST: c_uint = 0x08;
        let flags = written(|flags| call!(self.cuCtxGetFlags(flags)))?;
        if flags & SYNC_MEMOPS != 0 {
            Ok(())
        } else {
            call!(self.cuCtxSetFlags(flags & !MAP_HOST | SYNC_MEMOPS))
        }
    }

    pub fn primary_is_active(&self, device: Ordinal) -> bool {
        written(|active| call!(self.cuDevicePrimaryCtxGetState(device, &mut 0, active)))
            .is_ok_and(|active| active != 0)
    }

    /// Returns the primary context, if it is active. Only a retain reveals its handle, so this retains and
    /// releases it.
    pub fn active_primary(&self, device: Ordinal) -> Option<ContextHandle> {
        if !self.primary_is_active(device) {
            return None;
        }
        let context = written(|context| call!(self.cuDevicePrimaryCtxRetain(context, device))).ok()?;
        let _ = call!(self.cuDevicePrimaryCtxRelease_v2(device));
        Some(context)
    }

    pub fn context_of_green(&self, green: usize) -> Result<ContextHandle, Status> {
        written(|context| call!(self.cuCtxFromGreenCtx(context, green)))
    }
}

/// Streams and events.
impl Driver {
    pub fn stream_context(&self, stream: StreamHandle) -> Result<ContextHandle, Status> {
        written(|context| call!(self.cuStreamGetCtx(stream, context)))
    }

    pub fn stream_id(&self, stream: StreamHandle) -> Result<u64, Status> {
        written(|id| call!(self.cuStreamGetId(stream, id)))
    }

    /// A capture that has been invalidated but not ended counts too.
    #[inline]
    pub fn is_capturing(&self, stream: StreamHandle) -> Result<bool, Status> {
        written(|status| call!(self.cuStreamIsCapturing(stream, status))).map(|status| status != 0)
    }

    /// Runs `work` in relaxed capture mode, so that another stream's graph capture neither forbids it nor is
    /// invalidated by it.
    pub fn in_relaxed_capture_mode<T>(&self, work: impl FnOnce() -> T) -> T {
        const RELAXED: c_uint = 2;
        let mut mode = RELAXED;
        let exchanged = call!(self.cuThreadExchangeStreamCaptureMode(&mut mode)).is_ok();
        let result = work();
        if exchanged {
            let _ = call!(self.cuThreadExchangeStreamCaptureMode(&mut mode));
        }
        result
    }

    pub fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool, Status> {
        readiness(call!(self.cuStreamQuery(stream)))
    }

    pub fn stream_wait(&self, stream: StreamHandle, event: EventHandle) -> Result<(), Status> {
        call!(self.cuStreamWaitEvent(stream, event, 0))
    }

    pub fn create_event(&self) -> Result<EventHandle, Status> {
        const DISABLE_TIMING: c_uint = 2;
        written(|event| call!(self.cuEventCreate(event, DISABLE_TIMING)))
    }

    pub fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<(), Status> {
        call!(self.cuEventRecord(event, stream))
    }

    /// Records an event that covers all of a context's work. No stream of the context may be capturing. Needs
    /// CUDA 12.5.
    pub fn record_context(&self, event: EventHandle, context: ContextHandle) -> Result<(), Status> {
        call!(self.cuCtxRecordEvent(context, event))
    }

    pub fn event_is_complete(&self, event: EventHandle) -> Result<bool, Status> {
        readiness(call!(self.cuEventQuery(event)))
    }

    pub fn wait_for_event(&self, event: EventHandle) -> Result<(), Status> {
        call!(self.cuEventSynchronize(event))
    }
}

/// Memory.
impl Driver {
    pub fn allocate(&self, bytes: u64) -> Result<u64, Status> {
        written(|address| call!(self.cuMemAlloc_v2(address, bytes)))
    }

    pub fn free(&self, address: u64) -> Result<(), Status> {
        call!(self.cuMemFree_v2(address))
    }

    pub fn allocate_async(&self, bytes: u64, stream: StreamHandle) -> Result<u64, Status> {
        written(|address| call!(self.cuMemAllocAsync(address, bytes, stream)))
    }

    pub fn free_async(&self, address: u64, stream: StreamHandle) -> Result<(), Status> {
        call!(self.cuMemFreeAsync(address, stream))
    }

    pub fn device_of(&self, address: u64) -> Option<Ordinal> {
        let mut device: Ordinal = -1;
        call!(self.cuPointerGetAttribute((&raw mut device).cast(), pointer_attribute::DEVICE, address))
            .ok()?;
        (device >= 0).then_some(device)
    }

    /// Returns a device's free and total bytes. The driver reports them only for the current context's
    /// device.
    pub fn memory_of(&self, device: Ordinal) -> Option<(u64, u64)> {
        (self.current_device() == Ok(device))
            .then(|| self.in_relaxed_capture_mode(|| self.memory_info()).ok())?
    }

    pub fn default_pool(&self, device: Ordinal) -> Result<PoolHandle, Status> {
        written(|pool| call!(self.cuDeviceGetDefaultMemPool(pool, device)))
    }

    pub fn current_pool(&self, device: Ordinal) -> Result<PoolHandle, Status> {
        written(|pool| call!(self.cuDeviceGetMemPool(pool, device)))
    }

    pub fn pool_access(&self, pool: PoolHandle, location: Location) -> Result<Access, Status> {
        written(|flags| call!(self.cuMemPoolGetAccess(flags, pool, &location)))
            .map(|flags| Access { location, flags })
    }

    pub fn pool_reserved_bytes(&self, pool: PoolHandle) -> Result<u64, Status> {
        written(|bytes: &mut u64| {
            call!(self.cuMemPoolGetAttribute(
                pool,
                pool_attribute::RESERVED,
                std::ptr::from_mut(bytes).cast()
            ))
        })
    }

    pub fn trim_pool(&self, pool: PoolHandle, keep: u64) -> Result<(), Status> {
        call!(self.cuMemPoolTrimTo(pool, keep))
    }

    pub fn page_size(&self, properties: &MemoryProperties) -> Result<u64, Status> {
        const MINIMUM: c_uint = 0;
        written(|bytes| call!(self.cuMemGetAllocationGranularity(bytes, properties, MINIMUM)))
    }

    pub fn reserve_addresses(&self, bytes: u64) -> Result<u64, Status> {
        written(|address| call!(self.cuMemAddressReserve(address, bytes, 0, 0, 0)))
    }

    pub fn free_addresses(&self, address: u64, bytes: u64) -> Result<(), Status> {
        call!(self.cuMemAddressFree(address, bytes))
    }

    pub fn create_memory(&self, bytes: u64, properties: &MemoryProperties) -> Result<MemoryHandle, Status> {
        written(|handle| call!(self.cuMemCreate(handle, bytes, properties, 0)))
    }

    pub fn release_memory(&self, handle: MemoryHandle) -> Result<(), Status> {
        call!(self.cuMemRelease(handle))
    }

    pub fn map(&self, address: u64, bytes: u64, handle: MemoryHandle) -> Result<(), Status> {
        call!(self.cuMemMap(address, bytes, 0, handle, 0))
    }

    pub fn unmap(&self, address: u64, bytes: u64) -> Result<(), Status> {
        call!(self.cuMemUnmap(address, bytes))
    }

    pub fn set_access(&self, address: u64, bytes: u64, access: &[Access]) -> Result<(), Status> {
        call!(self.cuMemSetAccess(address, bytes, access.as_ptr(), access.len()))
    }
}
