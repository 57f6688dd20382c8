//! The cuDNN functions that PyTorch links to, and that do nothing here.

succeed! {
    cudnnBackendExecute cudnnBackendFinalize cudnnBackendSetAttribute cudnnBatchNormalizationBackwardEx
    cudnnBatchNormalizationForwardInference cudnnBatchNormalizationForwardTrainingEx cudnnCTCLoss
    cudnnCTCLoss_v8 cudnnConvolutionBackwardData cudnnConvolutionBackwardFilter
    cudnnConvolutionBiasActivationForward cudnnConvolutionForward cudnnPoolingForward cudnnRNNBackwardData_v8
    cudnnRNNBackwardWeights_v8 cudnnRNNForward cudnnRestoreDropoutDescriptor cudnnSetActivationDescriptor
    cudnnSetCTCLossDescriptorEx cudnnSetCTCLossDescriptor_v9 cudnnSetConvolutionGroupCount
    cudnnSetConvolutionMathType cudnnSetConvolutionNdDescriptor cudnnSetDropoutDescriptor
    cudnnSetFilterNdDescriptor cudnnSetPooling2dDescriptor cudnnSetRNNDataDescriptor
    cudnnSetSpatialTransformerNdDescriptor cudnnSetTensorNdDescriptor cudnnSpatialTfGridGeneratorBackward
    cudnnSpatialTfGridGeneratorForward cudnnSpatialTfSamplerBackward cudnnSpatialTfSamplerForward
}

const NOT_SUPPORTED: i32 = 3000;

/// The older convolution API, which PyTorch uses only when told to.
fn refuse() -> crate::Result {
    crate::simulator::limit(
        "cuDNN's older convolution API is not simulated; unset TORCH_CUDNN_V8_API_DISABLED",
    );
    Err(NOT_SUPPORTED)
}

export! {
    fn cudnnFindConvolutionBackwardDataAlgorithmEx() { refuse() }
    fn cudnnFindConvolutionBackwardFilterAlgorithmEx() { refuse() }
    fn cudnnFindConvolutionForwardAlgorithmEx() { refuse() }
    fn cudnnGetConvolutionBackwardDataAlgorithm_v7() { refuse() }
    fn cudnnGetConvolutionBackwardFilterAlgorithm_v7() { refuse() }
    fn cudnnGetConvolutionForwardAlgorithm_v7() { refuse() }
    fn cudnnGetFilterNdDescriptor() { refuse() }
}
