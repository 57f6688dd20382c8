//! The one list of hooked entry points.

/// Gives a macro each hooked symbol, with what `cuGetProcAddress` must be asked in order to mean it: the bare
/// name, the first version that has its ABI, and the default stream. They are those of `cudaTypedefs.h`.
#[doc(hidden)]
#[macro_export]
macro_rules! __hooked_names {
    ($then:path) => {
        $then! {
            cuGetProcAddress = "cuGetProcAddress" since 11030 Any;
            cuGetProcAddress_v2 = "cuGetProcAddress" since 12000 Any;
            cuMemAlloc_v2 = "cuMemAlloc" since 3020 Any;
            cuMemAllocPitch_v2 = "cuMemAllocPitch" since 3020 Any;
            cuMemAllocManaged = "cuMemAllocManaged" since 6000 Any;
            cuMemFree_v2 = "cuMemFree" since 3020 Any;
            cuMemAllocHost_v2 = "cuMemAllocHost" since 3020 Any;
            cuMemHostAlloc = "cuMemHostAlloc" since 2020 Any;
            cuMemFreeHost = "cuMemFreeHost" since 2000 Any;
            cuMemGetInfo_v2 = "cuMemGetInfo" since 3020 Any;
            cuMemAllocAsync = "cuMemAllocAsync" since 11020 Legacy;
            cuMemAllocAsync_ptsz = "cuMemAllocAsync" since 11020 PerThread;
            cuMemAllocFromPoolAsync = "cuMemAllocFromPoolAsync" since 11020 Legacy;
            cuMemAllocFromPoolAsync_ptsz = "cuMemAllocFromPoolAsync" since 11020 PerThread;
            cuMemFreeAsync = "cuMemFreeAsync" since 11020 Legacy;
            cuMemFreeAsync_ptsz = "cuMemFreeAsync" since 11020 PerThread;
            cuDeviceSetMemPool = "cuDeviceSetMemPool" since 11020 Any;
            cuMemSetMemPool = "cuMemSetMemPool" since 13000 Any;
            cuMemPoolGetAttribute = "cuMemPoolGetAttribute" since 11020 Any;
            cuMemPoolSetAttribute = "cuMemPoolSetAttribute" since 11020 Any;
            cuMemPoolSetAccess = "cuMemPoolSetAccess" since 11020 Any;
            cuMemPoolTrimTo = "cuMemPoolTrimTo" since 11020 Any;
            cuMemCreate = "cuMemCreate" since 10020 Any;
            cuMemMap = "cuMemMap" since 10020 Any;
            cuMemUnmap = "cuMemUnmap" since 10020 Any;
            cuMemRetainAllocationHandle = "cuMemRetainAllocationHandle" since 11000 Any;
            cuMemRelease = "cuMemRelease" since 10020 Any;
            cuIpcGetMemHandle = "cuIpcGetMemHandle" since 4010 Any;
            cuMemGetHandleForAddressRange = "cuMemGetHandleForAddressRange" since 11070 Any;
            cuMemGetAddressRange_v2 = "cuMemGetAddressRange" since 3020 Any;
            cuPointerGetAttribute = "cuPointerGetAttribute" since 4000 Any;
            cuPointerGetAttributes = "cuPointerGetAttributes" since 7000 Any;
            cuPointerSetAttribute = "cuPointerSetAttribute" since 6000 Any;
            cuCtxDestroy = "cuCtxDestroy" since 2000 Any;
            cuCtxDestroy_v2 = "cuCtxDestroy" since 4000 Any;
            cuCtxDetach = "cuCtxDetach" since 2000 Any;
            cuGreenCtxDestroy = "cuGreenCtxDestroy" since 12040 Any;
            cuDevicePrimaryCtxRelease = "cuDevicePrimaryCtxRelease" since 7000 Any;
            cuDevicePrimaryCtxRelease_v2 = "cuDevicePrimaryCtxRelease" since 11000 Any;
            cuDevicePrimaryCtxReset = "cuDevicePrimaryCtxReset" since 7000 Any;
            cuDevicePrimaryCtxReset_v2 = "cuDevicePrimaryCtxReset" since 11000 Any;
            cuCtxEnablePeerAccess = "cuCtxEnablePeerAccess" since 4000 Any;
            cuCtxSynchronize = "cuCtxSynchronize" since 2000 Any;
            cuCtxSynchronize_v2 = "cuCtxSynchronize" since 13000 Any;
            cuEventSynchronize = "cuEventSynchronize" since 2000 Any;
            cuStreamSynchronize = "cuStreamSynchronize" since 2000 Legacy;
            cuStreamSynchronize_ptsz = "cuStreamSynchronize" since 7000 PerThread;
            cuStreamDestroy = "cuStreamDestroy" since 2000 Any;
            cuStreamDestroy_v2 = "cuStreamDestroy" since 4000 Any;
            cuStreamBeginCapture = "cuStreamBeginCapture" since 10000 Legacy;
            cuStreamBeginCapture_ptsz = "cuStreamBeginCapture" since 10000 PerThread;
            cuStreamBeginCapture_v2 = "cuStreamBeginCapture" since 10010 Legacy;
            cuStreamBeginCapture_v2_ptsz = "cuStreamBeginCapture" since 10010 PerThread;
            cuStreamBeginCaptureToGraph = "cuStreamBeginCaptureToGraph" since 12030 Legacy;
            cuStreamBeginCaptureToGraph_ptsz = "cuStreamBeginCaptureToGraph" since 12030 PerThread;
            cuStreamBeginRecaptureToGraph = "cuStreamBeginRecaptureToGraph" since 13030 Legacy;
            cuStreamBeginRecaptureToGraph_ptsz = "cuStreamBeginRecaptureToGraph" since 13030 PerThread;
            cuStreamBeginCaptureToCig = "cuStreamBeginCaptureToCig" since 13010 Legacy;
            cuStreamBeginCaptureToCig_ptsz = "cuStreamBeginCaptureToCig" since 13010 PerThread;
            cuStreamEndCaptureToCig = "cuStreamEndCaptureToCig" since 13010 Legacy;
            cuStreamEndCaptureToCig_ptsz = "cuStreamEndCaptureToCig" since 13010 PerThread;
            cuStreamEndCapture = "cuStreamEndCapture" since 10000 Legacy;
            cuStreamEndCapture_ptsz = "cuStreamEndCapture" since 10000 PerThread;
        }
    };
}
