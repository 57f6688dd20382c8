//! `vramtrace sim`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::ValueHint;

use crate::failure::Result;
use crate::launch::{environment, program, settings};

const AFTER_HELP: &str = "\
Memory, streams and events behave as CUDA documents. Most kernels do nothing, so values are meaningless.

Examples:
  vramtrace sim -- python train.py
  VRAMTRACE_SIM_MEMORY=8GiB vramtrace sim -- cargo test";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

pub fn main(args: &Args) -> Result<u8> {
    settings::check_simulator_variables()?;
    let name = &args.program[0];
    let error = Command::new(name).args(&args.program[1..]).envs(environment::simulated()?).exec();
    Err(program::failure_to_start(name, &error))
}
