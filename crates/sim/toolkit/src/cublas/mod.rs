//! cuBLAS and cuBLASLt: handles, and single-precision matrix products. Other routines do nothing.

mod gemm;
mod idle;

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use crate::driver::Raw;
use crate::{Out, give, runtime};

const NOT_INITIALIZED: i32 = 1;
const INVALID_VALUE: i32 = 7;
const EXECUTION_FAILED: i32 = 13;
const VERSION: i32 = 130_100;

#[derive(Default)]
struct Handle {
    stream: AtomicUsize,
    pointer_mode: AtomicI32,
    math_mode: AtomicI32,
}

/// A cuBLASLt descriptor, whose attributes make no difference here.
type Opaque = Box<[u64; 32]>;

/// `cublasLtMatmulHeuristicResult_t`: all zeros is an algorithm that succeeds with no workspace.
type Heuristic = [u64; 12];

export! {
    fn cublasCreate_v2(out: Out<Box<Handle>>) {
        runtime::in_context(false).map_err(|_| NOT_INITIALIZED)?;
        give(out, Box::default())
    }
    fn cublasDestroy_v2(handle: Option<Box<Handle>>) { handle.map(drop).ok_or(NOT_INITIALIZED) }
    fn cublasGetVersion_v2(_handle: Raw, out: Out<i32>) { give(out, VERSION) }
    fn cublasGetStream_v2(handle: &Handle, out: Out<Raw>) { give(out, handle.stream.load(Relaxed)) }
    fn cublasGetPointerMode_v2(handle: &Handle, out: Out<i32>) {
        give(out, handle.pointer_mode.load(Relaxed))
    }
    fn cublasGetMathMode(handle: &Handle, out: Out<i32>) { give(out, handle.math_mode.load(Relaxed)) }
    fn cublasSetStream_v2(handle: Option<&Handle>, stream: Raw) {
        handle.map(|handle| handle.stream.store(stream, Relaxed)).ok_or(NOT_INITIALIZED)
    }
    fn cublasSetPointerMode_v2(handle: Option<&Handle>, mode: i32) {
        handle.map(|handle| handle.pointer_mode.store(mode, Relaxed)).ok_or(NOT_INITIALIZED)
    }
    fn cublasSetMathMode(handle: Option<&Handle>, mode: i32) {
        handle.map(|handle| handle.math_mode.store(mode, Relaxed)).ok_or(NOT_INITIALIZED)
    }

    fn cublasLtCreate(out: Out<Opaque>) { give(out, Box::default()) }
    fn cublasLtMatmulDescCreate(out: Out<Opaque>) { give(out, Box::default()) }
    fn cublasLtMatmulPreferenceCreate(out: Out<Opaque>) { give(out, Box::default()) }
    fn cublasLtMatrixLayoutCreate(out: Out<Opaque>) { give(out, Box::default()) }
    fn cublasLtDestroy(_dropped: Option<Opaque>) { Ok(()) }
    fn cublasLtMatmulDescDestroy(_dropped: Option<Opaque>) { Ok(()) }
    fn cublasLtMatmulPreferenceDestroy(_dropped: Option<Opaque>) { Ok(()) }
    fn cublasLtMatrixLayoutDestroy(_dropped: Option<Opaque>) { Ok(()) }
    fn cublasLtMatmul(
        _handle: Raw, _operation: Raw, _alpha: Raw, _a: Raw, _a_layout: Raw, _b: Raw, _b_layout: Raw,
        _beta: Raw, _c: Raw, _c_layout: Raw, _d: Raw, _d_layout: Raw, _algorithm: Raw, _workspace: Raw,
        _workspace_bytes: usize, stream: Raw,
    ) {
        runtime::in_context(false)
            .and_then(|driver| driver.routine(stream, c"cublasLtMatmul", &[], None, ()))
            .map_err(|_| EXECUTION_FAILED)
    }
    fn cublasLtMatmulAlgoGetHeuristic(
        _handle: Raw, _operation: Raw, _a: Raw, _b: Raw, _c: Raw, _d: Raw, _preference: Raw, wanted: i32,
        results: Out<Heuristic>, count: Out<i32>,
    ) {
        if wanted < 1 { Err(INVALID_VALUE) } else { give(results, [0; 12]).and(give(count, 1)) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    VERSION as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(_status: i32) -> *const c_char {
    c"the simulated cuBLAS failed".as_ptr()
}
