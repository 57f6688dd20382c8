//! The `vramtrace` command.

mod analysed;
mod commands;
mod failure;
mod file_type;
mod inputs;
mod launch;
mod runs;
mod snapshots;
mod terminal;

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use commands::{diff, doctor, env, replay, report, run, sim, top};
use failure::{Failure, Result};

/// Finds what holds a program's GPU memory, and where it was allocated
#[derive(Parser)]
#[command(name = "vramtrace", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  vramtrace run -- python train.py           Report on the program when it ends
  vramtrace run --sim -- python train.py     The same, on a machine with no GPU
  vramtrace top                              Watch it while it runs
  vramtrace report -o report.html            Write the details as a web page
  vramtrace report snapshot.pickle           Analyse a PyTorch memory snapshot";

#[derive(Subcommand)]
enum Command {
    /// Run a program, then report on its memory
    Run(run::Args),
    /// Report on captures, a running job or a PyTorch snapshot
    Report(report::Args),
    /// Watch a running job
    Top(top::Args),
    /// Show what grew between two runs, or two marks of one
    Diff(diff::Args),
    /// Try the allocations of a capture or a PyTorch snapshot on vramtrace's pool
    Replay(replay::Args),
    /// Run a program on the simulated GPU, with nothing intercepted
    Sim(sim::Args),
    /// Print the variables that trace a program without `vramtrace run`
    Env(env::Args),
    /// Check what works on this machine
    Doctor(doctor::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(vramtrace completions bash)")]
    Completions { shell: clap_complete::Shell },
    // For `doctor`, not for users.
    #[command(hide = true)]
    Probe,
}

fn main() -> ExitCode {
    ExitCode::from(parse().and_then(dispatch).unwrap_or_else(|failure| {
        terminal::say(failure.message);
        failure.status
    }))
}

fn parse() -> Result<Command> {
    let error = match Cli::try_parse_from(launch::settings::with_gpu_attached(std::env::args_os())) {
        Ok(cli) => return Ok(cli.command),
        Err(error) => error,
    };
    // A value that does not parse gets one line, as it would from a variable.
    let context = (error.get(ContextKind::InvalidArg), error.get(ContextKind::InvalidValue));
    match (error.kind(), context, std::error::Error::source(&error)) {
        (ErrorKind::ValueValidation, (Some(option), Some(value)), Some(problem)) => {
            Err(Failure::new(format_args!("{option}: {:?}: {problem}", value.to_string())))
        }
        _ => error.exit(),
    }
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => run::main(&args),
        Command::Report(args) => report::main(&args),
        Command::Top(args) => top::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::Probe => doctor::probe::main(),
        Command::Diff(args) => diff::main(&args),
        Command::Replay(args) => replay::main(&args),
        Command::Sim(args) => sim::main(&args),
        Command::Env(args) => env::main(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vramtrace", &mut script);
            terminal::print(script).map(|()| 0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
