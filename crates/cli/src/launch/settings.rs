//! The options of `run` and `env`. Each is also a variable, and the option wins.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use vramtrace::internal::options::{Options, parse_size, parse_switch};
use vramtrace_sim::gpus::Gpu;

use super::program;
use crate::failure::{Failure, Result};

#[derive(Args, Debug, Default)]
pub struct TraceArgs {
    /// Use a simulated GPU. With a name, such as T4 or H100, say whether the job fits it [VRAMTRACE_SIM]
    #[arg(long, value_name = "GPU", require_equals = true, value_parser = parse_gpu)]
    pub sim: Option<Option<&'static Gpu>>,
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
    pub gpu: Option<&'static Gpu>,
    pub options: Options,
}

impl TraceArgs {
    pub fn settings(&self) -> Result<Settings> {
        let mut options = self.gate.options()?;
        options.serve |= self.serve;
        options.host |= self.host;
        options.guard |= self.guard;
        options.output = self.output.as_ref().or(options.output.as_ref()).map(absolute).transpose()?;
        let (is_on, gpu) = variable("VRAMTRACE_SIM", parse_switch_or_gpu)?.unwrap_or_default();
        check_simulator_variables()?;
        let gpu = self.sim.flatten().or(gpu);
        Ok(Settings { sim: is_on || self.sim.is_some(), gpu, options })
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

pub fn parse_gpu(text: &str) -> std::result::Result<&'static Gpu, String> {
    Gpu::named(text).ok_or_else(|| format!("expected one of {}", Gpu::keys()))
}

fn parse_switch_or_gpu(text: &str) -> std::result::Result<(bool, Option<&'static Gpu>), String> {
    match (parse_switch(text), Gpu::named(text)) {
        (Ok(is_on), _) => Ok((is_on, None)),
        (_, None) => Err(format!("expected on, off or one of {}", Gpu::keys())),
        (_, gpu) => Ok((true, gpu)),
    }
}

/// Joins `--sim T4` into `--sim=T4`. The parser cannot, since in `--sim python train.py` the program follows.
pub fn with_gpu_attached(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = Vec::from_iter(arguments);
    // Any `--sim` after the program's name is the program's own.
    let ends_ours = |word: &OsString| word == "--" || program::is_runnable(word);
    let end = arguments.iter().skip(2).position(ends_ours).map_or(arguments.len(), |at| at + 2);
    let dashes = arguments.iter().position(|word| word == "--");
    let names_gpu = |at: usize| {
        let word = arguments[at].to_string_lossy();
        Gpu::named(&word).is_some() || dashes.is_some_and(|dashes| at < dashes) && !word.starts_with('-')
    };
    if let Some(at) = (2..end).find(|&at| arguments[at - 1] == "--sim" && names_gpu(at)) {
        let name = arguments.remove(at);
        arguments[at - 1].extend([OsString::from("="), name]);
    }
    arguments
}

/// Checks the simulator's variables before the program starts. The simulator would reject bad ones only at the
/// program's first CUDA call.
pub fn check_simulator_variables() -> Result<()> {
    variable("VRAMTRACE_SIM_GPU", parse_gpu)?;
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
