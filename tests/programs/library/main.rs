//! Uses of the library, one for each argument. tests/e2e/test_library.py runs them on the simulated GPU.

mod everyday;
mod futures;
mod guard;
mod owners;
mod streams;

use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig};
use cudarc::nvrtc::Ptx;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Case = (&'static str, fn() -> Result);

fn main() -> Result {
    let cases = [streams::CASES, owners::CASES, guard::CASES, everyday::CASES, futures::CASES].concat();
    for name in std::env::args().skip(1) {
        let (_, case) = cases.iter().find(|(known, _)| *known == name).ok_or("no such case")?;
        case()?;
    }
    Ok(())
}

fn kernel(stream: &Arc<CudaStream>, name: &str) -> Result<CudaFunction> {
    let ptx = match name {
        "vt_scribble" => include_str!("../../../kernels/faults.ptx"),
        _ => include_str!("../../../kernels/train.ptx"),
    };
    Ok(stream.context().load_module(Ptx::from_src(ptx))?.load_function(name)?)
}

fn threads(count: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (count, 1, 1), shared_mem_bytes: 0 }
}
