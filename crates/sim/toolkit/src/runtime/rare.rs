//! What some PyTorch releases link to and seldom call.

use crate::driver::Raw;
use crate::unsimulated::refuse;

const NOT_SUPPORTED: i32 = 801;

macro_rules! unsupported {
    ($($name:ident)*) => { runtime! {$(fn $name() |_driver: loaded| refuse(stringify!($name), Err(NOT_SUPPORTED));)*} };
}

unsupported! {
    cudaGraphAddNode cudaGraphNodeGetDependencies
    cudaGraphConditionalHandleCreate cudaGraphRetainUserObject cudaKernelSetAttributeForDevice
    cudaLibraryGetGlobal cudaLibraryGetKernel cudaLibraryGetKernelCount cudaLibraryGetManaged
    cudaLibraryGetUnifiedFunction cudaLibraryLoadData cudaLibraryLoadFromFile cudaLibraryUnload
    cudaStreamUpdateCaptureDependencies cudaUserObjectCreate cudaUserObjectRelease
}

forward! {
    initialised {
        cudaDeviceGetGraphMemAttribute => cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, out: Raw);
        cudaDeviceSetGraphMemAttribute => cuDeviceSetGraphMemAttribute(device: i32, attribute: u32, value: Raw);
    }
}
