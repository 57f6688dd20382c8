//! Finds and opens the captures that the user's paths name.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use vramtrace::internal::ledger;
use vramtrace_analysis::words::counted;
use vramtrace_capture::Capture;
use vramtrace_snapshot::Events;

use crate::failure::{Failure, Result};
use crate::file_type::FileType;
use crate::runs::{Choice, Runs};
use crate::snapshots;
use crate::terminal::{Progress, say};

/// How long to wait for a process to find its holders. A heap of tens of millions of Python objects takes
/// less.
pub const HOLDERS_TIMEOUT: Duration = Duration::from_secs(20);

/// The files that the user's paths stand for.
pub struct Selection {
    /// Never empty.
    pub files: Vec<PathBuf>,
    /// A sentence for each folder that has runs which were left out.
    pub notes: Vec<String>,
}

impl Selection {
    /// A file that is named is always read. From a folder, only the chosen run is read.
    pub fn new(paths: &[PathBuf], run: Choice) -> Result<Self> {
        let mut selection = Self { files: Vec::new(), notes: Vec::new() };
        for path in paths {
            if path.metadata().map_err(|error| Failure::io("read", path, &error))?.is_dir() {
                selection.add_folder(path, run)?;
            } else {
                selection.files.push(path.clone());
            }
        }
        // `find` and `xargs` name macOS's side files along with the real ones.
        if !selection.files.iter().all(|file| is_apple_double(file)) {
            selection.files.retain(|file| !is_apple_double(file));
        }
        let mut seen = HashSet::new();
        selection.files.retain(|file| seen.insert(identity(file)));
        Ok(selection)
    }

    fn add_folder(&mut self, folder: &Path, run: Choice) -> Result<()> {
        let unreadable = |error| Failure::io("read", folder, &error);
        let found = ledger::captures_in(folder).map_err(unreadable)?;
        // A snapshot that lies beside captures is most likely an export of one of them.
        if found.is_empty() {
            let mut snapshots = ledger::files_in(folder).map_err(unreadable)?;
            snapshots.retain(|file| snapshots::is_named_like_one(file));
            if snapshots.is_empty() {
                return Err(Failure::new(format_args!(
                    "nothing was recorded: there is no capture or .pickle snapshot in {}",
                    folder.display()
                )));
            }
            self.files.extend(snapshots);
            return Ok(());
        }
        if let Choice::All = run {
            self.files.extend(found);
            return Ok(());
        }
        let Runs { runs, unplaced } = Runs::of(&found);
        let (name, count) = (folder.display(), runs.len());
        let held = format!("{name} holds {}", counted(count as u64, "run"));
        let number = if let Choice::Numbered(number) = run { number } else { count };
        if count > 0 && !(1..=count).contains(&number) {
            return Err(Failure::new(format_args!("there is no run {number}: {held}, counted from 1")));
        }
        if count > 1 {
            let which = if number == count { "the newest".into() } else { format!("run {number}") };
            self.notes.push(format!(
                "{held}, and only {which} was read; `vramtrace report --run N` shows another (the oldest is 1), \
                 and `--run all` shows them together"
            ));
        }
        let mut files = unplaced;
        files.extend(runs.into_iter().nth(number.saturating_sub(1)).into_iter().flatten());
        files.sort();
        self.files.extend(files);
        Ok(())
    }

    /// Prints the notes on standard error, for output formats that have no place for them.
    pub fn say_notes(&self) {
        self.notes.iter().for_each(say);
    }

    /// Returns the only file, or an error that begins with `why` if there are several.
    pub fn single(&self, why: &str) -> Result<&Path> {
        match self.files.as_slice() {
            [file] => Ok(file),
            files => Err(Failure::new(format_args!(
                "{why}, and there are {} captures: name one, such as {}",
                files.len(),
                files[0].display()
            ))),
        }
    }
}

fn is_apple_double(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"))
}

/// The files that these paths stand for, of every run.
pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    Selection::new(paths, Choice::All).map(|selection| selection.files)
}

/// The files of a path's newest run. It says so if there are older ones.
pub fn newest(path: &Path) -> Result<Selection> {
    Selection::new(&[path.to_owned()], Choice::Newest).inspect(Selection::say_notes)
}

pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Asks each process that is still running to find its holders now.
pub fn ask_running(files: &[PathBuf]) {
    let named: HashSet<_> = files.iter().map(|file| identity(file)).collect();
    let mut running = ledger::running();
    running.retain(|(_, path)| named.contains(&identity(path)));
    let (sender, answers) = mpsc::channel();
    let silent: Vec<_> = thread::scope(|scope| {
        for (pid, path) in &running {
            let sender = sender.clone();
            scope.spawn(move || sender.send((!ledger::ask(path, HOLDERS_TIMEOUT)).then_some(*pid)));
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
pub fn open(path: &Path, events: Events) -> Result<Capture> {
    let unreadable = |error| Failure::io("read", path, &error);
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(Failure::new(format_args!("{}: not a regular file", path.display())));
    }
    match FileType::of(path).map_err(unreadable)? {
        FileType::Snapshot(encoding) => snapshots::read(path, encoding, events),
        FileType::Unreadable(advice) => Err(Failure::new(format_args!("{}: {advice}", path.display()))),
        FileType::Other => ledger::settle(path).map_err(Failure::new),
    }
}
