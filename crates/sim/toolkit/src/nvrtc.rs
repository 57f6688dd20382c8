//! NVRTC, for PyTorch's run-time-compiled operators. Their kernels are foreign, so nothing is compiled.

use std::ffi::c_char;

use crate::driver::Raw;
use crate::{Out, give};

/// This version does not exist. PyTorch caches compiled kernels on disk by version, and a real GPU must never
/// get ours.
const VERSION: (i32, i32) = (13, 999);

export! {
    fn nvrtcVersion(major: Out<i32>, minor: Out<i32>) { give(major, VERSION.0).and(give(minor, VERSION.1)) }
    fn nvrtcCreateProgram(out: Out<Raw>) { give(out, 1) }
    fn nvrtcGetLoweredName(_program: Raw, name: Raw, out: Out<Raw>) { give(out, name) }
}

/// Exports pairs of functions that give an empty text, and its size.
macro_rules! empty_texts {
    ($($size:ident $text:ident)*) => {
        export! {$(
            fn $size(_program: Raw, out: Out<usize>) { give(out, 1) }
            fn $text(_program: Raw, out: Out<u8>) { give(out, 0) }
        )*}
    };
}

empty_texts! {
    nvrtcGetPTXSize nvrtcGetPTX
    nvrtcGetCUBINSize nvrtcGetCUBIN
    nvrtcGetProgramLogSize nvrtcGetProgramLog
}

succeed! { nvrtcAddNameExpression nvrtcCompileProgram nvrtcDestroyProgram }

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(_status: i32) -> *const c_char {
    c"the simulated NVRTC failed".as_ptr()
}
