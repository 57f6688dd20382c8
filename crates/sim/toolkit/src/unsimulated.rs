//! Functions that exist, as in NVIDIA's libraries, but fail. cudarc 0.16 to 0.18 looks each one up at load.

use std::ffi::c_char;

use crate::simulator;

const CUDA_NOT_SUPPORTED: i32 = 801;
const CUBLAS_NOT_SUPPORTED: i32 = 15;
const CUDNN_NOT_SUPPORTED: i32 = 3000;
const CURAND_INTERNAL_ERROR: i32 = 999;
const NVRTC_INTERNAL_ERROR: i32 = 11;
/// For functions that give a version, or nothing.
const NO_VERSION: usize = 0;
const NO_TEXT: *const c_char = c"not simulated".as_ptr();

pub fn refuse<T>(name: &str, answer: T) -> T {
    simulator::limit(&format!("{name} is not simulated, so it fails; turn off the feature that calls it"));
    answer
}

macro_rules! refused {
    ($answer:ident: $($name:ident)*) => { refused! { $answer as i32 => $($name)* } };
    ($answer:ident as $type:ty => $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            refuse(stringify!($name), $answer)
        }
    )*};
}

#[repr(C)]
struct ChannelFormat {
    bits: [i32; 4],
    kind: i32,
}

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, kind: i32) -> ChannelFormat {
    ChannelFormat { bits: [x, y, z, w], kind }
}

refused! {
    NO_VERSION as usize =>
    cublasGetCudartVersion cublasLtGetCudartVersion cublasXerbla cudnnGetMaxDeviceVersion ncclResetDebugInit
}

refused! { NO_TEXT as *const c_char => cublasGetStatusName cublasLtGetStatusName cublasLtGetStatusString }

refused! {
    CUDA_NOT_SUPPORTED:
    cudaArrayGetInfo cudaArrayGetMemoryRequirements cudaArrayGetPlane cudaArrayGetSparseProperties
    cudaBindSurfaceToArray cudaBindTexture cudaBindTexture2D cudaBindTextureToArray
    cudaBindTextureToMipmappedArray cudaChooseDevice cudaCreateSurfaceObject cudaCreateTextureObject
    cudaCreateTextureObject_v2 cudaCtxResetPersistingL2Cache cudaDestroyExternalMemory
    cudaDestroyExternalSemaphore cudaDestroySurfaceObject cudaDestroyTextureObject cudaDevResourceGenerateDesc
    cudaDevSmResourceSplit cudaDevSmResourceSplitByCount cudaDeviceFlushGPUDirectRDMAWrites
    cudaDeviceGetCacheConfig cudaDeviceGetDevResource cudaDeviceGetExecutionCtx
    cudaDeviceGetHostAtomicCapabilities cudaDeviceGetP2PAtomicCapabilities cudaDeviceGetP2PAttribute
    cudaDeviceGetSharedMemConfig cudaDeviceGetTexture1DLinearMaxWidth cudaDeviceGraphMemTrim
    cudaDeviceRegisterAsyncNotification cudaDeviceSetSharedMemConfig cudaDeviceUnregisterAsyncNotification
    cudaEventElapsedTime_v2 cudaExecutionCtxDestroy cudaExecutionCtxGetDevResource cudaExecutionCtxGetDevice
    cudaExecutionCtxGetId cudaExecutionCtxRecordEvent cudaExecutionCtxStreamCreate cudaExecutionCtxSynchronize
    cudaExecutionCtxWaitEvent cudaExternalMemoryGetMappedBuffer cudaExternalMemoryGetMappedMipmappedArray
    cudaFreeArray cudaFreeMipmappedArray cudaFuncGetName cudaFuncGetParamInfo cudaFuncSetSharedMemConfig
    cudaGetChannelDesc cudaGetExportTable cudaGetFuncBySymbol cudaGetKernel cudaGetMipmappedArrayLevel
    cudaGetSurfaceObjectResourceDesc cudaGetSurfaceReference cudaGetSymbolSize cudaGetTextureAlignmentOffset
    cudaGetTextureObjectResourceDesc cudaGetTextureObjectResourceViewDesc cudaGetTextureObjectTextureDesc
    cudaGetTextureObjectTextureDesc_v2 cudaGetTextureReference cudaGraphAddChildGraphNode
    cudaGraphAddDependencies cudaGraphAddDependencies_v2 cudaGraphAddEmptyNode cudaGraphAddEventRecordNode
    cudaGraphAddEventWaitNode cudaGraphAddExternalSemaphoresSignalNode cudaGraphAddExternalSemaphoresWaitNode
    cudaGraphAddHostNode cudaGraphAddKernelNode cudaGraphAddMemAllocNode cudaGraphAddMemFreeNode
    cudaGraphAddMemcpyNode cudaGraphAddMemcpyNode1D cudaGraphAddMemcpyNodeFromSymbol
    cudaGraphAddMemcpyNodeToSymbol cudaGraphAddMemsetNode cudaGraphAddNode_v2 cudaGraphChildGraphNodeGetGraph
    cudaGraphClone cudaGraphConditionalHandleCreate_v2 cudaGraphDestroyNode cudaGraphEventRecordNodeGetEvent
    cudaGraphEventRecordNodeSetEvent cudaGraphEventWaitNodeGetEvent cudaGraphEventWaitNodeSetEvent
    cudaGraphExecChildGraphNodeSetParams cudaGraphExecEventRecordNodeSetEvent
    cudaGraphExecEventWaitNodeSetEvent cudaGraphExecExternalSemaphoresSignalNodeSetParams
    cudaGraphExecExternalSemaphoresWaitNodeSetParams cudaGraphExecGetFlags cudaGraphExecGetId
    cudaGraphExecHostNodeSetParams cudaGraphExecKernelNodeSetParams cudaGraphExecMemcpyNodeSetParams
    cudaGraphExecMemcpyNodeSetParams1D cudaGraphExecMemcpyNodeSetParamsFromSymbol
    cudaGraphExecMemcpyNodeSetParamsToSymbol cudaGraphExecMemsetNodeSetParams cudaGraphExecNodeSetParams
    cudaGraphExecUpdate cudaGraphExternalSemaphoresSignalNodeGetParams
    cudaGraphExternalSemaphoresSignalNodeSetParams cudaGraphExternalSemaphoresWaitNodeGetParams
    cudaGraphExternalSemaphoresWaitNodeSetParams cudaGraphGetEdges cudaGraphGetEdges_v2 cudaGraphGetId
    cudaGraphGetRootNodes cudaGraphHostNodeGetParams cudaGraphHostNodeSetParams cudaGraphInstantiateWithParams
    cudaGraphKernelNodeCopyAttributes cudaGraphKernelNodeGetAttribute cudaGraphKernelNodeGetParams
    cudaGraphKernelNodeSetAttribute cudaGraphKernelNodeSetParams cudaGraphMemAllocNodeGetParams
    cudaGraphMemFreeNodeGetParams cudaGraphMemcpyNodeGetParams cudaGraphMemcpyNodeSetParams
    cudaGraphMemcpyNodeSetParams1D cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphMemcpyNodeSetParamsToSymbol
    cudaGraphMemsetNodeGetParams cudaGraphMemsetNodeSetParams cudaGraphNodeFindInClone
    cudaGraphNodeGetContainingGraph cudaGraphNodeGetDependencies_v2 cudaGraphNodeGetDependentNodes
    cudaGraphNodeGetDependentNodes_v2 cudaGraphNodeGetEnabled cudaGraphNodeGetLocalId cudaGraphNodeGetToolsId
    cudaGraphNodeGetType cudaGraphNodeSetEnabled cudaGraphNodeSetParams cudaGraphReleaseUserObject
    cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2 cudaGraphUpload cudaGraphicsMapResources
    cudaGraphicsResourceGetMappedMipmappedArray cudaGraphicsResourceGetMappedPointer
    cudaGraphicsResourceSetMapFlags cudaGraphicsSubResourceGetMappedArray cudaGraphicsUnmapResources
    cudaGraphicsUnregisterResource cudaGreenCtxCreate cudaHostGetFlags cudaImportExternalMemory
    cudaImportExternalSemaphore cudaLaunchCooperativeKernelMultiDevice cudaLibraryEnumerateKernels
    cudaLogsCurrent cudaLogsDumpToFile cudaLogsDumpToMemory cudaLogsRegisterCallback
    cudaLogsUnregisterCallback cudaMalloc3D cudaMalloc3DArray cudaMallocArray cudaMallocMipmappedArray
    cudaMemAdvise_v2 cudaMemDiscardAndPrefetchBatchAsync cudaMemDiscardBatchAsync cudaMemGetDefaultMemPool
    cudaMemGetMemPool cudaMemPoolExportPointer cudaMemPoolExportToShareableHandle
    cudaMemPoolImportFromShareableHandle cudaMemPoolImportPointer cudaMemPrefetchAsync_v2
    cudaMemPrefetchBatchAsync cudaMemRangeGetAttribute cudaMemRangeGetAttributes cudaMemSetMemPool
    cudaMemcpy2DArrayToArray cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync cudaMemcpy2DToArray
    cudaMemcpy2DToArrayAsync cudaMemcpy3D cudaMemcpy3DAsync cudaMemcpy3DBatchAsync cudaMemcpy3DPeer
    cudaMemcpy3DPeerAsync cudaMemcpyArrayToArray cudaMemcpyBatchAsync cudaMemcpyFromArray
    cudaMemcpyFromArrayAsync cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync cudaMemcpyToArray
    cudaMemcpyToArrayAsync cudaMemset3D cudaMemset3DAsync cudaMipmappedArrayGetMemoryRequirements
    cudaMipmappedArrayGetSparseProperties cudaOccupancyAvailableDynamicSMemPerBlock
    cudaOccupancyMaxActiveClusters cudaOccupancyMaxPotentialClusterSize cudaSetDoubleForDevice
    cudaSetDoubleForHost cudaSetValidDevices cudaSignalExternalSemaphoresAsync
    cudaSignalExternalSemaphoresAsync_v2 cudaStreamCopyAttributes cudaStreamGetAttribute
    cudaStreamGetDevResource cudaStreamGetDevice cudaStreamSetAttribute cudaStreamUpdateCaptureDependencies_v2
    cudaThreadExit cudaThreadGetCacheConfig cudaThreadGetLimit cudaThreadSetCacheConfig cudaThreadSetLimit
    cudaThreadSynchronize cudaUnbindTexture cudaUserObjectRetain cudaWaitExternalSemaphoresAsync
    cudaWaitExternalSemaphoresAsync_v2
}

refused! {
    CUBLAS_NOT_SUPPORTED:
    cublasAsumEx cublasAsumEx_64 cublasAxpyEx cublasAxpyEx_64 cublasCaxpy_v2_64 cublasCcopy_v2_64 cublasCdgmm
    cublasCdgmm_64 cublasCdotc_v2_64 cublasCdotu_v2_64 cublasCgbmv_v2 cublasCgbmv_v2_64 cublasCgeam
    cublasCgeam_64 cublasCgemm3m cublasCgemm3mBatched cublasCgemm3mBatched_64 cublasCgemm3mEx
    cublasCgemm3mEx_64 cublasCgemm3mStridedBatched cublasCgemm3mStridedBatched_64 cublasCgemm3m_64
    cublasCgemmBatched_64 cublasCgemmEx cublasCgemmEx_64 cublasCgemmStridedBatched_64 cublasCgemm_v2_64
    cublasCgemvBatched cublasCgemvBatched_64 cublasCgemvStridedBatched cublasCgemvStridedBatched_64
    cublasCgemv_v2_64 cublasCgerc_v2_64 cublasCgeru_v2_64 cublasCgetriBatched cublasChbmv_v2 cublasChbmv_v2_64
    cublasChemm_v2_64 cublasChemv_v2_64 cublasCher2_v2_64 cublasCher2k_v2_64 cublasCher_v2_64 cublasCherk3mEx
    cublasCherk3mEx_64 cublasCherkEx cublasCherkEx_64 cublasCherk_v2_64 cublasCherkx cublasCherkx_64
    cublasChpmv_v2 cublasChpmv_v2_64 cublasChpr2_v2 cublasChpr2_v2_64 cublasChpr_v2 cublasChpr_v2_64
    cublasCmatinvBatched cublasCopyEx cublasCopyEx_64 cublasCrot_v2_64 cublasCscal_v2_64 cublasCsrot_v2_64
    cublasCsscal_v2_64 cublasCswap_v2_64 cublasCsymm_v2_64 cublasCsymv_v2_64 cublasCsyr2_v2_64
    cublasCsyr2k_v2_64 cublasCsyr_v2_64 cublasCsyrk3mEx cublasCsyrk3mEx_64 cublasCsyrkEx cublasCsyrkEx_64
    cublasCsyrk_v2_64 cublasCsyrkx cublasCsyrkx_64 cublasCtbmv_v2 cublasCtbmv_v2_64 cublasCtbsv_v2
    cublasCtbsv_v2_64 cublasCtpmv_v2 cublasCtpmv_v2_64 cublasCtpsv_v2 cublasCtpsv_v2_64 cublasCtpttr
    cublasCtrmm_v2_64 cublasCtrmv_v2_64 cublasCtrsmBatched_64 cublasCtrsm_v2_64 cublasCtrsv_v2_64 cublasCtrttp
    cublasDasum_v2_64 cublasDaxpy_v2_64 cublasDcopy_v2_64 cublasDdgmm cublasDdgmm_64 cublasDdot_v2_64
    cublasDgbmv_v2 cublasDgbmv_v2_64 cublasDgeam cublasDgeam_64 cublasDgemmBatched_64
    cublasDgemmGroupedBatched cublasDgemmGroupedBatched_64 cublasDgemmStridedBatched_64 cublasDgemm_v2_64
    cublasDgemvBatched cublasDgemvBatched_64 cublasDgemvStridedBatched cublasDgemvStridedBatched_64
    cublasDgemv_v2_64 cublasDger_v2_64 cublasDgetriBatched cublasDmatinvBatched cublasDnrm2_v2_64
    cublasDotEx_64 cublasDotcEx cublasDotcEx_64 cublasDrot_v2_64 cublasDrotm_v2_64 cublasDsbmv_v2
    cublasDsbmv_v2_64 cublasDscal_v2_64 cublasDspmv_v2 cublasDspmv_v2_64 cublasDspr2_v2 cublasDspr2_v2_64
    cublasDspr_v2 cublasDspr_v2_64 cublasDswap_v2_64 cublasDsymm_v2_64 cublasDsymv_v2_64 cublasDsyr2_v2_64
    cublasDsyr2k_v2_64 cublasDsyr_v2_64 cublasDsyrk_v2_64 cublasDsyrkx cublasDsyrkx_64 cublasDtbmv_v2
    cublasDtbmv_v2_64 cublasDtbsv_v2 cublasDtbsv_v2_64 cublasDtpmv_v2 cublasDtpmv_v2_64 cublasDtpsv_v2
    cublasDtpsv_v2_64 cublasDtpttr cublasDtrmm_v2_64 cublasDtrmv_v2_64 cublasDtrsmBatched_64 cublasDtrsm_v2_64
    cublasDtrsv_v2_64 cublasDtrttp cublasDzasum_v2_64 cublasDznrm2_v2_64 cublasGemmBatchedEx_64
    cublasGemmEx_64 cublasGemmGroupedBatchedEx cublasGemmGroupedBatchedEx_64 cublasGemmStridedBatchedEx_64
    cublasGetAtomicsMode cublasGetEmulationSpecialValuesSupport cublasGetEmulationStrategy
    cublasGetFixedPointEmulationMantissaBitCountPointer cublasGetFixedPointEmulationMantissaBitOffset
    cublasGetFixedPointEmulationMantissaControl cublasGetFixedPointEmulationMaxMantissaBitCount
    cublasGetLoggerCallback cublasGetMatrix cublasGetMatrixAsync_64 cublasGetMatrix_64 cublasGetProperty
    cublasGetSmCountTarget cublasGetVector cublasGetVectorAsync_64 cublasGetVector_64 cublasIamaxEx
    cublasIamaxEx_64 cublasIaminEx cublasIaminEx_64 cublasIcamax_v2_64 cublasIcamin_v2_64 cublasIdamax_v2_64
    cublasIdamin_v2_64 cublasIsamax_v2_64 cublasIsamin_v2_64 cublasIzamax_v2_64 cublasIzamin_v2_64
    cublasLoggerConfigure cublasLtEmulationDescCreate cublasLtEmulationDescDestroy
    cublasLtEmulationDescGetAttribute cublasLtEmulationDescInit_internal cublasLtEmulationDescSetAttribute
    cublasLtGetProperty cublasLtGroupedMatrixLayoutCreate cublasLtGroupedMatrixLayoutInit_internal
    cublasLtHeuristicsCacheGetCapacity cublasLtHeuristicsCacheSetCapacity cublasLtLoggerForceDisable
    cublasLtLoggerOpenFile cublasLtLoggerSetCallback cublasLtLoggerSetFile cublasLtLoggerSetLevel
    cublasLtLoggerSetMask cublasLtMatmulAlgoCapGetAttribute cublasLtMatmulAlgoGetIds
    cublasLtMatmulDescGetAttribute cublasLtMatmulDescInit_internal cublasLtMatmulPreferenceGetAttribute
    cublasLtMatmulPreferenceInit_internal cublasLtMatrixLayoutGetAttribute cublasLtMatrixLayoutInit_internal
    cublasLtMatrixTransform cublasLtMatrixTransformDescCreate cublasLtMatrixTransformDescDestroy
    cublasLtMatrixTransformDescGetAttribute cublasLtMatrixTransformDescInit_internal
    cublasLtMatrixTransformDescSetAttribute cublasNrm2Ex cublasNrm2Ex_64 cublasRotEx cublasRotEx_64
    cublasRotgEx cublasRotmEx cublasRotmEx_64 cublasRotmgEx cublasSasum_v2_64 cublasSaxpy_v2_64 cublasScalEx
    cublasScalEx_64 cublasScasum_v2_64 cublasScnrm2_v2_64 cublasScopy_v2_64 cublasSdgmm cublasSdgmm_64
    cublasSdot_v2_64 cublasSetAtomicsMode cublasSetEmulationSpecialValuesSupport cublasSetEmulationStrategy
    cublasSetFixedPointEmulationMantissaBitCountPointer cublasSetFixedPointEmulationMantissaBitOffset
    cublasSetFixedPointEmulationMantissaControl cublasSetFixedPointEmulationMaxMantissaBitCount
    cublasSetLoggerCallback cublasSetMatrix cublasSetMatrixAsync_64 cublasSetMatrix_64 cublasSetVector
    cublasSetVectorAsync_64 cublasSetVector_64 cublasSgbmv_v2 cublasSgbmv_v2_64 cublasSgeam cublasSgeam_64
    cublasSgemmBatched_64 cublasSgemmEx_64 cublasSgemmGroupedBatched cublasSgemmGroupedBatched_64
    cublasSgemmStridedBatched_64 cublasSgemm_v2_64 cublasSgemvBatched cublasSgemvBatched_64
    cublasSgemvStridedBatched cublasSgemvStridedBatched_64 cublasSgemv_v2_64 cublasSger_v2_64
    cublasSgetriBatched cublasSmatinvBatched cublasSnrm2_v2_64 cublasSrot_v2_64 cublasSrotm_v2_64
    cublasSsbmv_v2 cublasSsbmv_v2_64 cublasSscal_v2_64 cublasSspmv_v2 cublasSspmv_v2_64 cublasSspr2_v2
    cublasSspr2_v2_64 cublasSspr_v2 cublasSspr_v2_64 cublasSswap_v2_64 cublasSsymm_v2_64 cublasSsymv_v2_64
    cublasSsyr2_v2_64 cublasSsyr2k_v2_64 cublasSsyr_v2_64 cublasSsyrk_v2_64 cublasSsyrkx cublasSsyrkx_64
    cublasStbmv_v2 cublasStbmv_v2_64 cublasStbsv_v2 cublasStbsv_v2_64 cublasStpmv_v2 cublasStpmv_v2_64
    cublasStpsv_v2 cublasStpsv_v2_64 cublasStpttr cublasStrmm_v2_64 cublasStrmv_v2_64 cublasStrsmBatched_64
    cublasStrsm_v2_64 cublasStrsv_v2_64 cublasStrttp cublasSwapEx cublasSwapEx_64 cublasUint8gemmBias
    cublasZaxpy_v2_64 cublasZcopy_v2_64 cublasZdgmm cublasZdgmm_64 cublasZdotc_v2_64 cublasZdotu_v2_64
    cublasZdrot_v2_64 cublasZdscal_v2_64 cublasZgbmv_v2 cublasZgbmv_v2_64 cublasZgeam cublasZgeam_64
    cublasZgemm3m cublasZgemm3m_64 cublasZgemmBatched_64 cublasZgemmStridedBatched_64 cublasZgemm_v2_64
    cublasZgemvBatched cublasZgemvBatched_64 cublasZgemvStridedBatched cublasZgemvStridedBatched_64
    cublasZgemv_v2_64 cublasZgerc_v2_64 cublasZgeru_v2_64 cublasZgetriBatched cublasZhbmv_v2 cublasZhbmv_v2_64
    cublasZhemm_v2_64 cublasZhemv_v2_64 cublasZher2_v2_64 cublasZher2k_v2_64 cublasZher_v2_64
    cublasZherk_v2_64 cublasZherkx cublasZherkx_64 cublasZhpmv_v2 cublasZhpmv_v2_64 cublasZhpr2_v2
    cublasZhpr2_v2_64 cublasZhpr_v2 cublasZhpr_v2_64 cublasZmatinvBatched cublasZrot_v2_64 cublasZscal_v2_64
    cublasZswap_v2_64 cublasZsymm_v2_64 cublasZsymv_v2_64 cublasZsyr2_v2_64 cublasZsyr2k_v2_64
    cublasZsyr_v2_64 cublasZsyrk_v2_64 cublasZsyrkx cublasZsyrkx_64 cublasZtbmv_v2 cublasZtbmv_v2_64
    cublasZtbsv_v2 cublasZtbsv_v2_64 cublasZtpmv_v2 cublasZtpmv_v2_64 cublasZtpsv_v2 cublasZtpsv_v2_64
    cublasZtpttr cublasZtrmm_v2_64 cublasZtrmv_v2_64 cublasZtrsmBatched_64 cublasZtrsm_v2_64 cublasZtrsv_v2_64
    cublasZtrttp
}

refused! {
    CUDNN_NOT_SUPPORTED:
    cudnnActivationBackward cudnnActivationForward cudnnAddTensor cudnnAdvVersionCheck cudnnBackendInitialize
    cudnnBackendPopulateCudaGraph cudnnBackendUpdateCudaGraph cudnnBatchNormalizationBackward
    cudnnBatchNormalizationForwardTraining cudnnBuildRNNDynamic cudnnCnnVersionCheck
    cudnnConvolutionBackwardBias cudnnCreateAttnDescriptor cudnnCreateFusedOpsConstParamPack
    cudnnCreateFusedOpsPlan cudnnCreateFusedOpsVariantParamPack cudnnCreateLRNDescriptor
    cudnnCreateOpTensorDescriptor cudnnCreateReduceTensorDescriptor cudnnCreateSeqDataDescriptor
    cudnnCreateTensorTransformDescriptor cudnnDeriveBNTensorDescriptor cudnnDeriveNormTensorDescriptor
    cudnnDestroyAttnDescriptor cudnnDestroyFusedOpsConstParamPack cudnnDestroyFusedOpsPlan
    cudnnDestroyFusedOpsVariantParamPack cudnnDestroyLRNDescriptor cudnnDestroyOpTensorDescriptor
    cudnnDestroyReduceTensorDescriptor cudnnDestroySeqDataDescriptor cudnnDestroyTensorTransformDescriptor
    cudnnDivisiveNormalizationBackward cudnnDivisiveNormalizationForward cudnnDropoutBackward
    cudnnDropoutForward cudnnDropoutGetReserveSpaceSize cudnnFindConvolutionBackwardDataAlgorithm
    cudnnFindConvolutionBackwardFilterAlgorithm cudnnFindConvolutionForwardAlgorithm cudnnFusedOpsExecute
    cudnnGetActivationDescriptor cudnnGetActivationDescriptorSwishBeta cudnnGetAttnDescriptor
    cudnnGetCTCLossDescriptor cudnnGetCTCLossDescriptorEx cudnnGetCTCLossDescriptor_v8
    cudnnGetCTCLossDescriptor_v9 cudnnGetCallback cudnnGetConvolution2dDescriptor
    cudnnGetConvolution2dForwardOutputDim cudnnGetConvolutionBackwardDataAlgorithmMaxCount
    cudnnGetConvolutionBackwardFilterAlgorithmMaxCount cudnnGetConvolutionForwardAlgorithmMaxCount
    cudnnGetConvolutionGroupCount cudnnGetConvolutionMathType cudnnGetConvolutionNdDescriptor
    cudnnGetConvolutionNdForwardOutputDim cudnnGetConvolutionReorderType cudnnGetDropoutDescriptor
    cudnnGetFilter4dDescriptor cudnnGetFilterSizeInBytes cudnnGetFoldedConvBackwardDataDescriptors
    cudnnGetFusedOpsConstParamPackAttribute cudnnGetFusedOpsVariantParamPackAttribute cudnnGetLRNDescriptor
    cudnnGetMultiHeadAttnBuffers cudnnGetMultiHeadAttnWeights cudnnGetNormalizationBackwardWorkspaceSize
    cudnnGetNormalizationForwardTrainingWorkspaceSize cudnnGetNormalizationTrainingReserveSpaceSize
    cudnnGetOpTensorDescriptor cudnnGetPooling2dDescriptor cudnnGetPooling2dForwardOutputDim
    cudnnGetPoolingNdDescriptor cudnnGetPoolingNdForwardOutputDim cudnnGetRNNDataDescriptor
    cudnnGetRNNDescriptor_v8 cudnnGetReduceTensorDescriptor cudnnGetReductionIndicesSize
    cudnnGetReductionWorkspaceSize cudnnGetSeqDataDescriptor cudnnGetTensor4dDescriptor
    cudnnGetTensorSizeInBytes cudnnGetTensorTransformDescriptor cudnnGraphVersionCheck cudnnIm2Col
    cudnnInitTransformDest cudnnLRNCrossChannelBackward cudnnLRNCrossChannelForward cudnnMakeFusedOpsPlan
    cudnnMultiHeadAttnBackwardData cudnnMultiHeadAttnBackwardWeights cudnnMultiHeadAttnForward
    cudnnNormalizationBackward cudnnNormalizationForwardInference cudnnNormalizationForwardTraining
    cudnnOpTensor cudnnOpsVersionCheck cudnnPoolingBackward cudnnQueryRuntimeError cudnnRNNGetClip_v8
    cudnnRNNGetClip_v9 cudnnRNNSetClip_v8 cudnnRNNSetClip_v9 cudnnReduceTensor cudnnReorderFilterAndBias
    cudnnScaleTensor cudnnSetActivationDescriptorSwishBeta cudnnSetAttnDescriptor cudnnSetCTCLossDescriptor
    cudnnSetCTCLossDescriptor_v8 cudnnSetCallback cudnnSetConvolution2dDescriptor
    cudnnSetConvolutionReorderType cudnnSetFilter4dDescriptor cudnnSetFusedOpsConstParamPackAttribute
    cudnnSetFusedOpsVariantParamPackAttribute cudnnSetLRNDescriptor cudnnSetOpTensorDescriptor
    cudnnSetPoolingNdDescriptor cudnnSetReduceTensorDescriptor cudnnSetSeqDataDescriptor cudnnSetTensor
    cudnnSetTensor4dDescriptor cudnnSetTensor4dDescriptorEx cudnnSetTensorNdDescriptorEx
    cudnnSetTensorTransformDescriptor cudnnSoftmaxBackward cudnnSoftmaxForward cudnnTransformFilter
    cudnnTransformTensor cudnnTransformTensorEx
}

refused! {
    CURAND_INTERNAL_ERROR:
    curandCreateGeneratorHost curandCreatePoissonDistribution curandDestroyDistribution curandGenerateLongLong
    curandGeneratePoisson curandGeneratePoissonMethod curandGenerateSeeds curandGetDirectionVectors32
    curandGetDirectionVectors64 curandGetProperty curandGetScrambleConstants32 curandGetScrambleConstants64
    curandSetQuasiRandomGeneratorDimensions
}

refused! {
    NVRTC_INTERNAL_ERROR:
    nvrtcGetLTOIR nvrtcGetLTOIRSize nvrtcGetNVVM nvrtcGetNVVMSize nvrtcGetNumSupportedArchs nvrtcGetOptiXIR
    nvrtcGetOptiXIRSize nvrtcGetPCHCreateStatus nvrtcGetPCHHeapSize nvrtcGetPCHHeapSizeRequired
    nvrtcGetSupportedArchs nvrtcSetFlowCallback nvrtcSetPCHHeapSize
}
