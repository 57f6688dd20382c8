//! The options of `run` and `env`. Each is also a variable, and the option wins.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use vramtrace::options::{Options, parse_size, parse_switch};

use crate::failure::{Failure, Result};

#[derive(Args, Debug, Default)]
pub struct TraceArgs {
    /// Use the simulated GPU: allocation is real, computed values are not [VRAMTRACE_SIM]
    #[arg(long)]
    pub sim: bool,
    /// Serve PyTorch's tensors from vramtrace's pool, in place of PyTorch's cache [VRAMTRACE_SERVE]
    #[arg(long)]
    pub serve: bool,
    /// Record host memory too [VRAMTRACE_HOST]
    #[arg(long)]
    pub host: bool,
    /// Check blocks for overruns and writes after free [VRAMTRACE_GUARD]
    #[arg(long)]
    pub guard: bool,
    /// The folder for captures; vramtrace-out by default [VRAMTRACE_OUTPUT]
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub gate: GateArgs,
}

#[derive(Args, Debug, Default)]
#[command(next_help_heading = "As a gate")]
pub struct GateArgs {
    /// Exit with status 23 if there is a leak [VRAMTRACE_FAIL_ON_LEAK]
    #[arg(long)]
    pub fail_on_leak: bool,
    /// Let leaks smaller than this pass: 512KiB, 2 gb, 2G [VRAMTRACE_LEAK_THRESHOLD]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub leak_threshold: Option<u64>,
    /// A file of known findings, which do not fail the gate [VRAMTRACE_SUPPRESSIONS]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub suppressions: Option<PathBuf>,
}

/// Options and variables together. Paths are absolute, as the program may change its directory.
pub struct Settings {
    pub sim: bool,
    pub options: Options,
}

impl TraceArgs {
    pub fn settings(&self) -> Result<Settings> {
        let mut options = self.gate.options()?;
        options.serve |= self.serve;
        options.host |= self.host;
        options.guard |= self.guard;
        options.output = self.output.as_ref().or(options.output.as_ref()).map(absolute).transpose()?;
        let sim = variable("VRAMTRACE_SIM", parse_switch)?.unwrap_or(false) || self.sim;
        check_simulator_variables()?;
        Ok(Settings { sim, options })
    }
}

impl GateArgs {
    pub fn options(&self) -> Result<Options> {
        let (mut options, bad) = Options::parse(|name| std::env::var_os(name));
        if let Some(value) = bad.first() {
            return Err(Failure::new(value));
        }
        options.fail_on_leak |= self.fail_on_leak;
        options.leak_threshold = self.leak_threshold.unwrap_or(options.leak_threshold);
        options.suppressions =
            self.suppressions.as_ref().or(options.suppressions.as_ref()).map(absolute).transpose()?;
        Ok(options)
    }
}

/// The simulator would refuse these too, but only from inside a program that may be well on its way.
pub fn check_simulator_variables() -> Result<()> {
    variable("VRAMTRACE_SIM_MEMORY", parse_size)?;
    variable("VRAMTRACE_SIM_CHECKS", parse_switch)?;
    Ok(())
}

fn variable<T>(name: &str, parse: fn(&str) -> std::result::Result<T, String>) -> Result<Option<T>> {
    let Some(value) = inherited(name) else { return Ok(None) };
    let value = value.to_string_lossy();
    parse(&value).map(Some).map_err(|problem| Failure::new(format_args!("{name}={value:?}: {problem}")))
}

/// An empty variable counts as unset.
pub fn inherited(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn absolute(path: impl AsRef<Path>) -> Result<PathBuf> {
    std::path::absolute(&path).map_err(|error| Failure::io("find", path.as_ref(), &error))
}
