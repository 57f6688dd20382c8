//! cuDNN: enough for PyTorch to plan its operators. They do nothing, and ask for no workspace.

mod idle;
mod rnn;

use std::ffi::c_char;

use crate::driver::Raw;
use crate::{Out, Result, give};

const BAD_PARAM: i32 = 2000;
/// PyTorch refuses a cuDNN older than the one it was built with.
const VERSION: [i32; 3] = [9, 99, 0];

/// Every kind of handle and descriptor. It stores only the few fields that callers read back.
#[derive(Default)]
struct Descriptor {
    stream: Raw,
    data_type: i32,
    dimensions: Vec<i32>,
    network: rnn::Network,
}

macro_rules! descriptors {
    ($($create:ident $destroy:ident)*) => {
        export! {$(
            fn $create(out: Out<Box<Descriptor>>) { give(out, Box::default()) }
            fn $destroy(_dropped: Option<Box<Descriptor>>) { Ok(()) }
        )*}
    };
}

descriptors! {
    cudnnCreate cudnnDestroy
    cudnnCreateActivationDescriptor cudnnDestroyActivationDescriptor
    cudnnCreateConvolutionDescriptor cudnnDestroyConvolutionDescriptor
    cudnnCreateCTCLossDescriptor cudnnDestroyCTCLossDescriptor
    cudnnCreateDropoutDescriptor cudnnDestroyDropoutDescriptor
    cudnnCreateFilterDescriptor cudnnDestroyFilterDescriptor
    cudnnCreatePoolingDescriptor cudnnDestroyPoolingDescriptor
    cudnnCreateRNNDataDescriptor cudnnDestroyRNNDataDescriptor
    cudnnCreateRNNDescriptor cudnnDestroyRNNDescriptor
    cudnnCreateSpatialTransformerDescriptor cudnnDestroySpatialTransformerDescriptor
    cudnnCreateTensorDescriptor cudnnDestroyTensorDescriptor
}

/// Exports size queries that answer zero: `name(arguments before the result)`.
macro_rules! no_workspace {
    ($($name:ident($($skipped:ident)*))*) => {
        export! {$(fn $name($($skipped: Raw,)* out: Out<usize>) { give(out, 0) })*}
    };
}

no_workspace! {
    cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
        _handle _mode _operations _x _z _y _scale _activation
    )
    cudnnGetBatchNormalizationBackwardExWorkspaceSize(
        _handle _mode _operations _x _y _dy _dz _dx _scale _activation
    )
    cudnnGetBatchNormalizationTrainingExReserveSpaceSize(_handle _mode _operations _activation _x)
    cudnnGetConvolutionForwardWorkspaceSize(_handle _x _w _convolution _y _algorithm)
    cudnnGetConvolutionBackwardDataWorkspaceSize(_handle _w _dy _convolution _dx _algorithm)
    cudnnGetConvolutionBackwardFilterWorkspaceSize(_handle _x _dy _convolution _dw _algorithm)
    cudnnGetCTCLossWorkspaceSize(_handle _probabilities _gradients _labels _lengths _inputs _algorithm _loss)
    cudnnGetCTCLossWorkspaceSize_v8(_handle _algorithm _loss _probabilities _gradients)
}

/// Every graph has one engine with one configuration, and no knobs, notes, shared memory or workspace.
fn backend_attribute(name: i32, kind: i32, room: i64, count: Out<i64>, first: *mut i64) -> Result {
    const INT64: i32 = 3;
    const INT32: i32 = 23;
    const HEURISTIC_RESULTS: i32 = 202;
    const CONFIGURATION_ENGINE: i32 = 300;
    const PLAN_CONFIGURATION: i32 = 401;
    const ENGINE_COUNT: i32 = 802;
    if room > 0 && !first.is_null() {
        match kind {
            // SAFETY: the caller passed room for an element of the kind that it names.
            INT64 => unsafe { first.write((name == ENGINE_COUNT).into()) },
            // SAFETY: likewise.
            INT32 => unsafe { first.cast::<i32>().write(0) },
            _ => {}
        }
    }
    give(
        count,
        (matches!(kind, INT32 | INT64)
            || matches!(name, HEURISTIC_RESULTS | CONFIGURATION_ENGINE | PLAN_CONFIGURATION))
        .into(),
    )
}

export! {
    fn cudnnGetProperty(which: u32, out: Out<i32>) {
        give(out, *VERSION.get(which as usize).ok_or(BAD_PARAM)?)
    }
    fn cudnnGetStream(handle: &Descriptor, out: Out<Raw>) { give(out, handle.stream) }
    fn cudnnSetStream(handle: Option<&mut Descriptor>, stream: Raw) {
        handle.map(|handle| handle.stream = stream).ok_or(BAD_PARAM)
    }
    // PyTorch insists that the state is not empty.
    fn cudnnDropoutGetStatesSize(_handle: Raw, out: Out<usize>) { give(out, 512) }
    fn cudnnGetLastErrorString(out: Out<u8>, room: usize) { give(out.filter(|_| room > 0), 0) }

    fn cudnnBackendCreateDescriptor(_kind: i32, out: Out<Box<Descriptor>>) { give(out, Box::default()) }
    fn cudnnBackendDestroyDescriptor(_dropped: Option<Box<Descriptor>>) { Ok(()) }
    fn cudnnBackendGetAttribute(
        _descriptor: Raw, name: i32, kind: i32, room: i64, count: Out<i64>, first: *mut i64,
    ) {
        backend_attribute(name, kind, room, count, first)
    }

    fn cudnnGetTensorNdDescriptor(
        tensor: &Descriptor, room: i32, data_type: Out<i32>, rank: Out<i32>, sizes: *mut i32, strides: *mut i32,
    ) {
        for (axis, size) in tensor.dimensions.iter().enumerate().take(room as usize) {
            // SAFETY: the caller passed `room` elements of each.
            unsafe {
                sizes.add(axis).write(*size);
                strides.add(axis).write(tensor.dimensions[axis + 1..].iter().product());
            }
        }
        give(data_type, tensor.data_type).and(give(rank, tensor.dimensions.len() as i32))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    (VERSION[0] * 10000 + VERSION[1] * 100 + VERSION[2]) as usize
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetCudartVersion() -> usize {
    13000
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetErrorString(status: i32) -> *const c_char {
    if status == 0 { c"CUDNN_STATUS_SUCCESS" } else { c"the simulated cuDNN failed" }.as_ptr()
}
