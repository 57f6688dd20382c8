//! `vramtrace sim`

use std::os::unix::process::CommandExt;

use vramtrace_sim::gpus::Gpu;

use crate::failure::Result;
use crate::launch::program::ProgramArgs;
use crate::launch::{environment, program, settings};

const AFTER_HELP: &str = "\
Memory, streams and events behave as CUDA documents. PyTorch's integer and small results are computed;
large floating-point results, and other programs' kernels, are not.

Examples:
  vramtrace sim -- python train.py
  vramtrace sim --gpu T4 -- python train.py
  VRAMTRACE_SIM_MEMORY=8GiB vramtrace sim -- cargo test";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,
    /// The GPU to simulate, such as T4 or H100 [VRAMTRACE_SIM_GPU]
    #[arg(long, value_parser = settings::parse_gpu)]
    gpu: Option<&'static Gpu>,
}

pub fn main(args: &Args) -> Result<u8> {
    settings::check_simulator_variables()?;
    let error = args.program.command().envs(environment::simulated(args.gpu)?).exec();
    Err(program::failure_to_start(args.program.name(), &error))
}
