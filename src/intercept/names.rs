//! The one list of hooked entry points.

/// Passes every hooked symbol to a macro. With each come the `cuGetProcAddress` arguments that select it, from
/// `cudaTypedefs.h`: the bare name, the first version with its ABI, and the default stream.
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
            cuMemAddressFree = "cuMemAddressFree" since 10020 Any;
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
            cuGreenCtxCreate = "cuGreenCtxCreate" since 12040 Any;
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

            cuDevicePrimaryCtxRetain = "cuDevicePrimaryCtxRetain" since 7000 Any;
            cuCtxCreate_v2 = "cuCtxCreate" since 3020 Any;
            cuCtxCreate_v3 = "cuCtxCreate" since 11040 Any;
            cuCtxCreate_v4 = "cuCtxCreate" since 12050 Any;
            cuCtxSetLimit = "cuCtxSetLimit" since 3010 Any;
            cuStreamCreate = "cuStreamCreate" since 2000 Any;
            cuStreamCreateWithPriority = "cuStreamCreateWithPriority" since 5050 Any;
            cuGreenCtxStreamCreate = "cuGreenCtxStreamCreate" since 12050 Any;
            cuEventCreate = "cuEventCreate" since 2000 Any;
            cuModuleLoad = "cuModuleLoad" since 2000 Any;
            cuModuleLoadData = "cuModuleLoadData" since 2000 Any;
            cuModuleLoadDataEx = "cuModuleLoadDataEx" since 2010 Any;
            cuModuleLoadFatBinary = "cuModuleLoadFatBinary" since 2000 Any;
            cuLibraryLoadData = "cuLibraryLoadData" since 12000 Any;
            cuLibraryLoadFromFile = "cuLibraryLoadFromFile" since 12000 Any;
            cuModuleGetFunction = "cuModuleGetFunction" since 2000 Any;
            cuModuleGetGlobal_v2 = "cuModuleGetGlobal" since 3020 Any;
            cuLibraryGetModule = "cuLibraryGetModule" since 12000 Any;
            cuLibraryGetGlobal = "cuLibraryGetGlobal" since 12000 Any;
            cuLibraryGetManaged = "cuLibraryGetManaged" since 12000 Any;
            cuKernelGetFunction = "cuKernelGetFunction" since 12000 Any;
            cuKernelGetAttribute = "cuKernelGetAttribute" since 12000 Any;
            cuKernelSetAttribute = "cuKernelSetAttribute" since 12000 Any;
            cuKernelSetCacheConfig = "cuKernelSetCacheConfig" since 12000 Any;
            cuFuncLoad = "cuFuncLoad" since 12040 Any;
            cuFuncGetAttribute = "cuFuncGetAttribute" since 2020 Any;
            cuFuncSetAttribute = "cuFuncSetAttribute" since 9000 Any;
            cuArrayCreate_v2 = "cuArrayCreate" since 3020 Any;
            cuArray3DCreate_v2 = "cuArray3DCreate" since 3020 Any;
            cuMipmappedArrayCreate = "cuMipmappedArrayCreate" since 5000 Any;
            cuGraphInstantiate = "cuGraphInstantiate" since 10000 Any;
            cuGraphInstantiate_v2 = "cuGraphInstantiate" since 11000 Any;
            cuGraphInstantiateWithFlags = "cuGraphInstantiateWithFlags" since 11040 Any;
            cuGraphInstantiateWithParams = "cuGraphInstantiateWithParams" since 12000 Legacy;
            cuGraphInstantiateWithParams_ptsz = "cuGraphInstantiateWithParams" since 12000 PerThread;
            cuGraphUpload = "cuGraphUpload" since 11010 Legacy;
            cuGraphUpload_ptsz = "cuGraphUpload" since 11010 PerThread;
            cuGraphLaunch = "cuGraphLaunch" since 10000 Legacy;
            cuGraphLaunch_ptsz = "cuGraphLaunch" since 10000 PerThread;
            cuLaunchKernel = "cuLaunchKernel" since 4000 Legacy;
            cuLaunchKernel_ptsz = "cuLaunchKernel" since 7000 PerThread;
            cuLaunchCooperativeKernel = "cuLaunchCooperativeKernel" since 9000 Legacy;
            cuLaunchCooperativeKernel_ptsz = "cuLaunchCooperativeKernel" since 9000 PerThread;
            cuLaunchKernelEx = "cuLaunchKernelEx" since 11060 Legacy;
            cuLaunchKernelEx_ptsz = "cuLaunchKernelEx" since 11060 PerThread;
        }
    };
}
