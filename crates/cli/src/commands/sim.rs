//! `vramtrace sim`

use std::os::unix::process::CommandExt;

use crate::failure::Result;
use crate::launch::program::ProgramArgs;
use crate::launch::{environment, program, settings};

const AFTER_HELP: &str = "\
Memory, streams and events behave as CUDA documents. Most kernels do nothing, so values are meaningless.

Examples:
  vramtrace sim -- python train.py
  VRAMTRACE_SIM_MEMORY=8GiB vramtrace sim -- cargo test";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    settings::check_simulator_variables()?;
    let error = args.program.command().envs(environment::simulated()?).exec();
    Err(program::failure_to_start(args.program.name(), &error))
}
