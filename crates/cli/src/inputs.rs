//! From the paths that the user names to captures, and from captures to a report.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use vramtrace::analysis::{self, ProcessReport, Report, Settings};
use vramtrace::ledger::{self, Capture};
use vramtrace::options::{LEAK_STATUS, Options};
use vramtrace::report::torch;

use crate::failure::{Failure, Result, TROUBLE};
use crate::terminal::{Progress, say};

/// Longer than a walk of the Python heap may take.
pub const PATIENCE: Duration = Duration::from_secs(20);
const MAX_READERS: usize = 16;
const MAX_FAILURES_SHOWN: usize = 5;

/// The files that these paths stand for: at least one for each.
pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.metadata().map_err(|error| Failure::io("read", path, &error))?.is_dir() {
            files.push(path.clone());
            continue;
        }
        let found = ledger::captures_in(path).map_err(|error| Failure::io("read", path, &error))?;
        if found.is_empty() {
            return Err(Failure::new(format_args!(
                "nothing was recorded: there is no capture in {}",
                path.display()
            )));
        }
        files.extend(found);
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(identity(file)));
    Ok(files)
}

pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The one file that the paths stand for. `why` says why there may be no more.
pub fn single_file(paths: &[PathBuf], why: &str) -> Result<PathBuf> {
    match files(paths)?.as_slice() {
        [file] => Ok(file.clone()),
        files => Err(Failure::new(format_args!(
            "{why}, and there are {} captures: name one, such as {}",
            files.len(),
            files[0].display()
        ))),
    }
}

/// Has each process that is still running find its holders now.
pub fn ask_running(files: &[PathBuf]) {
    let named: HashSet<_> = files.iter().map(|file| identity(file)).collect();
    let mut running = ledger::running();
    running.retain(|(_, path)| named.contains(&identity(path)));
    let (sender, answers) = mpsc::channel();
    let silent: Vec<_> = thread::scope(|scope| {
        for (pid, path) in &running {
            let sender = sender.clone();
            scope.spawn(move || sender.send((!ledger::ask(path, PATIENCE)).then_some(*pid)));
        }
        drop(sender);
        let mut progress = Progress::new("asking for the holders of process", running.len());
        running.iter().filter_map(|_| progress.receive(&answers).flatten()).collect()
    });
    for pid in silent {
        say(format_args!("process {pid} did not answer, so its holders may be out of date"));
    }
}

/// Reads a capture or a PyTorch snapshot, whatever its name.
pub fn open(path: &Path) -> Result<Capture> {
    let unreadable = |error| Failure::io("read", path, &error);
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(Failure::new(format_args!("{}: not a regular file", path.display())));
    }
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(16).read_to_end(&mut start)).map_err(unreadable)?;
    if torch::is_snapshot(&start) {
        return torch::read(path).map_err(|error| Failure::new(format_args!("{}: {error}", path.display())));
    }
    ledger::settle(path).map_err(Failure::new)
}

/// With whether the file is truncated. A fault of ours on one file costs neither the others nor a program's status.
fn analyse(file: &Path) -> Result<(ProcessReport, bool)> {
    std::panic::catch_unwind(|| {
        open(file).map(|capture| (analysis::analyse_process(&capture), capture.truncated))
    })
    .unwrap_or_else(|_| Err(Failure::new(format_args!("{}: vramtrace failed on this file", file.display()))))
}

pub fn analysis_settings(options: &Options) -> Result<Settings> {
    Settings::new(options.leak_threshold, options.suppressions.as_deref()).map_err(Failure::new)
}

/// A report on the files that could be read.
pub struct Analysed {
    pub report: Report,
    failures: Vec<Failure>,
    is_truncated: bool,
    files: HashMap<ProcessKey, PathBuf>,
}

type ProcessKey = (String, u32, u64, Vec<String>);

fn key(process: &ProcessReport) -> ProcessKey {
    (process.host.clone(), process.pid, process.start_ticks, process.command.clone())
}

impl Analysed {
    /// Reads in parallel, yet merges in order and holds only a few captures at a time.
    pub fn new(files: &[PathBuf], settings: &Settings) -> Self {
        let readers =
            thread::available_parallelism().map_or(1, usize::from).min(MAX_READERS).min(files.len());
        let mut progress = Progress::new("reading capture", files.len());
        let (mut failures, mut sources, mut is_truncated) = (Vec::new(), HashMap::new(), false);
        let report = thread::scope(|scope| {
            let start_reader = |first| {
                let (sender, receiver) = mpsc::sync_channel(2);
                scope.spawn(move || {
                    let mut share = files.iter().skip(first).step_by(readers);
                    share.try_for_each(|file| sender.send(analyse(file)).ok())
                });
                receiver
            };
            let queues: Vec<_> = (0..readers).map(start_reader).collect();
            let processes = files.iter().zip(queues.iter().cycle()).filter_map(|(file, queue)| {
                let (process, is_cut) =
                    progress.receive(queue)?.map_err(|failure| failures.push(failure)).ok()?;
                is_truncated |= is_cut;
                sources.insert(key(&process), file.clone());
                Some(process)
            });
            analysis::merge(processes, settings)
        });
        Self { report, failures, is_truncated, files: sources }
    }

    /// Like `new`, for the paths that a user named. Having read none of them is a failure.
    pub fn of_paths(paths: &[PathBuf], settings: &Settings) -> Result<Self> {
        let files = files(paths)?;
        ask_running(&files);
        let mut analysed = Self::new(&files, settings);
        if analysed.report.processes.is_empty() && !analysed.failures.is_empty() {
            return Err(analysed.failures.swap_remove(0));
        }
        analysed.name_failures();
        Ok(analysed)
    }

    pub fn capture_of(&self, process: &ProcessReport) -> Option<Capture> {
        open(self.files.get(&key(process))?).ok()
    }

    pub fn name_failures(&self) {
        for failure in self.failures.iter().take(MAX_FAILURES_SHOWN) {
            say(format_args!("{}; it is left out", failure.message));
        }
        if self.failures.len() > MAX_FAILURES_SHOWN {
            say(format_args!("{} more could not be read", self.failures.len() - MAX_FAILURES_SHOWN));
        }
    }

    /// The status under `--fail-on-leak`. A gate that could not see everything does not pass.
    pub fn gate(&self) -> u8 {
        if self.report.fails_gate() {
            return LEAK_STATUS as u8;
        }
        let blind_spot = match (self.failures.is_empty(), self.report.processes.is_empty()) {
            (false, _) => "a capture could not be read",
            (true, true) => "nothing was recorded",
            (true, false) if self.is_truncated => "a capture is truncated",
            (true, false) => return 0,
        };
        say(format_args!("--fail-on-leak cannot pass, as {blind_spot}"));
        TROUBLE
    }
}
