//! `vramtrace run`

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use vramtrace::internal::ledger;
use vramtrace::internal::options::DEFAULT_OUTPUT;
use vramtrace::internal::stderr::write_to_stderr;
use vramtrace_report::text::{self, Style};

use crate::analysed::{Analysed, analysis_settings};
use crate::failure::{Failure, Result};
use crate::launch::program::ProgramArgs;
use crate::launch::resident::Resident;
use crate::launch::settings::{Settings, TraceArgs, absolute};
use crate::launch::{child, environment, program};
use crate::terminal::say;

const AFTER_HELP: &str = "\
The report goes to standard error. The exit status is the program's; under --fail-on-leak, a program that
succeeded gets 23 for a leak, or 2 if nothing could be judged.

Examples:
  vramtrace run -- python train.py --epochs 2
  vramtrace run -o /scratch/job -- torchrun --nproc-per-node 8 train.py
  vramtrace run --sim T4 -- python train.py
  vramtrace run --sim --fail-on-leak --leak-threshold 1MiB -- ./target/debug/server";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    trace: TraceArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    let mut settings = args.trace.settings()?;
    let analysis = analysis_settings(&settings.options)?;
    let is_gate = std::mem::take(&mut settings.options.fail_on_leak);
    if is_gate && !settings.options.record {
        return Err(Failure::new("--fail-on-leak has nothing to judge with VRAMTRACE_RECORD=off"));
    }
    let folder = Folder::prepare(settings.options.output.take())?;
    settings.options.output = Some(folder.path.clone());

    // The run's id goes into its captures' names, to tell them from those of other runs in the same folder.
    let run = format!("{:012x}", RandomState::new().hash_one(std::process::id()) >> 16);
    let name = args.program.name();
    let mut command = args.program.command();
    command.envs(environment::traced(&settings)?);
    // This command prints the report and applies the gate. If a rank exited with 23 itself, its launcher
    // would kill the other ranks.
    command.env("VRAMTRACE_RUN", &run).env("VRAMTRACE_REPORT", "off").env_remove("VRAMTRACE_FAIL_ON_LEAK");
    let mut resident = Resident::default();
    let ending = child::supervise(command, |pid| resident.look(pid))
        .map_err(|error| program::failure_to_start(name, &error))?;

    let files = folder.captures_of(&run);
    let analysed = Analysed::new(&files, &analysis);
    if files.is_empty() {
        say(match folder.check_room() {
            Err(failure) if settings.options.record => format!("nothing was recorded: {}", failure.message),
            _ => why_nothing_was_recorded(name, &settings),
        });
    } else {
        if !analysed.report.processes.is_empty() {
            write_to_stderr(&format!("\n{}\n", text::render(&analysed.report, &Style::for_stderr())));
        }
        analysed.name_failures();
        say(where_the_captures_are(&folder.path, &files));
    }
    // Growth seen from outside is reported only for processes with no capture. A capture has better figures:
    // they are by step, and leave out the simulated GPU's memory.
    let is_uncaptured = |pid| analysed.report.processes.iter().all(|process| process.pid != pid);
    if let Some(growth) =
        resident.largest_growth(is_uncaptured).filter(|_| !settings.options.host && settings.options.record)
    {
        say(growth);
    }
    drop(folder);
    child::die_if_interrupted(ending);
    Ok(if ending.success() && is_gate { analysed.gate() } else { child::status_code(ending) })
}

struct Folder {
    path: PathBuf,
    /// The user named no folder, so the default one is removed if it stays empty.
    is_default: bool,
}

impl Folder {
    /// Creates the folder and checks that it is writable, so that a bad path fails before the job starts.
    fn prepare(named: Option<PathBuf>) -> Result<Self> {
        let is_default = named.is_none();
        let path = named.map_or_else(|| absolute(DEFAULT_OUTPUT), Ok)?;
        if path.exists() && !path.is_dir() {
            return Err(Failure::new(format_args!(
                "cannot write captures to {}: not a folder",
                path.display()
            )));
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        match made.and_then(|()| tempfile::tempfile_in(&path)) {
            Ok(_) => Ok(Self { path, is_default }),
            Err(error) => Err(Failure::io("write captures to", &path, &error)),
        }
    }

    /// Whether a process's first capture would fit. An empty file can be made even on a full disk.
    fn check_room(&self) -> Result<()> {
        const PROBE: [u8; 4096] = [1; 4096];
        let written = if ledger::process::may_write(PROBE.len() as u64) {
            tempfile::tempfile_in(&self.path)
                .and_then(|mut file| file.write_all(&PROBE).and_then(|()| file.sync_all()))
        } else {
            Err(io::ErrorKind::FileTooLarge.into())
        };
        written.map_err(|error| Failure::io("write captures to", &self.path, &error))
    }

    fn captures_of(&self, run: &str) -> Vec<PathBuf> {
        let mut files = ledger::captures_in(&self.path).unwrap_or_default();
        files.retain(|file| file.file_name().is_some_and(|name| name.to_string_lossy().contains(run)));
        files
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_default {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

fn why_nothing_was_recorded(name: &OsStr, settings: &Settings) -> String {
    if !settings.options.record {
        return "nothing was recorded, as VRAMTRACE_RECORD is off".into();
    }
    let cause = match program::obstacle_to_preloading(name) {
        Some(obstacle) => format!("{} {obstacle}", name.display()),
        None => {
            "either the program allocated no CUDA memory, or LD_PRELOAD did not reach the process that did \
                 (see `vramtrace doctor`)"
                .into()
        }
    };
    format!("nothing was intercepted, so nothing is known of the program's memory: {cause}")
}

fn where_the_captures_are(folder: &Path, files: &[PathBuf]) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let short = |path: &Path| {
        let relative = path.strip_prefix(&here).ok().filter(|rest| !rest.as_os_str().is_empty());
        relative.unwrap_or(path).display().to_string()
    };
    match files {
        [file] => format!("the capture is {}", short(file)),
        _ => format!("{} captures are in {}", files.len(), short(folder)),
    }
}
