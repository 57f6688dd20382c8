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

// The older convolution API, which PyTorch uses only when told to.
export! {
    fn cudnnFindConvolutionBackwardDataAlgorithmEx() { Err(NOT_SUPPORTED) }
    fn cudnnFindConvolutionBackwardFilterAlgorithmEx() { Err(NOT_SUPPORTED) }
    fn cudnnFindConvolutionForwardAlgorithmEx() { Err(NOT_SUPPORTED) }
    fn cudnnGetConvolutionBackwardDataAlgorithm_v7() { Err(NOT_SUPPORTED) }
    fn cudnnGetConvolutionBackwardFilterAlgorithm_v7() { Err(NOT_SUPPORTED) }
    fn cudnnGetConvolutionForwardAlgorithm_v7() { Err(NOT_SUPPORTED) }
    fn cudnnGetFilterNdDescriptor() { Err(NOT_SUPPORTED) }
}
