//! The simulated CUDA runtime, cuBLAS, cuBLASLt, cuDNN, cuRAND, NCCL and NVRTC, in one library.
//!
//! Like NVIDIA's, it links to no driver: it opens `libcuda.so.1` and asks `cuGetProcAddress` for everything.
//! Exported functions take Rust references and boxes where the C headers promise valid pointers.
//!
//! `cublasSgemm` and `cublasSgemmStridedBatched` compute up to 64³ multiplications a call, with checks on. The
//! rest of cuBLAS, cuDNN and cuRAND changes nothing. Every function that cudarc 0.16 to 0.18 looks up exists,
//! and one that is not simulated says so and fails.

#![allow(non_snake_case, reason = "the functions have NVIDIA's names")]
#![allow(clippy::too_many_arguments, reason = "the functions have NVIDIA's signatures")]

/// Exports functions that do nothing and succeed, whatever their arguments.
macro_rules! succeed {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            0
        }
    )*};
}

/// Exports functions whose body is a `Result`, with its error as the status.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            crate::status(|| $body)
        }
    )*};
}

mod cublas;
mod cudnn;
mod curand;
mod driver;
mod nccl;
mod nvrtc;
mod runtime;
mod simulator;
mod unsimulated;
mod values;

use std::mem::MaybeUninit;

type Result<T = ()> = std::result::Result<T, i32>;

/// Where a caller wants a result; `None` if it passed null.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn status(body: impl FnOnce() -> Result) -> i32 {
    body().err().unwrap_or(0)
}

fn give<T>(out: Out<T>, value: T) -> Result {
    if let Some(out) = out {
        out.write(value);
    }
    Ok(())
}
