//! From the paths that the user names to captures.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use vramtrace::ledger::{self, Capture};
use vramtrace::report::torch;

use crate::failure::{Failure, Result};
use crate::terminal::{Progress, say};

/// Longer than a walk of the Python heap may take.
pub const PATIENCE: Duration = Duration::from_secs(20);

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
