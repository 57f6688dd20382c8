//! Finding and reading capture files, with the shared mappings that they name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::shared::Reader;
use super::{process, resolve, write};
use vramtrace_capture::format::{self, HEADER_BYTES, MAX_FILE_BYTES, Problem};
use vramtrace_capture::{Capture, Ending, Process};

pub const EXTENSION: &str = "vramtrace";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {0:?}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{0:?}: {1}")]
    Format(PathBuf, Problem),
}

/// The capture files in a folder and below it, sorted.
pub fn captures_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = files_in(folder)?;
    found.retain(|file| file.extension().is_some_and(|extension| extension == EXTENSION));
    Ok(found)
}

/// The files in a folder and below it, sorted. Hidden files are left out: they are other programs'
/// by-products, such as the `._NAME` that macOS adds for each file that it copies.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.extend(files_in(&entry.path()).unwrap_or_default());
        } else if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

fn read_file(path: &Path) -> Result<(Capture, Option<String>), ReadError> {
    read_start(path, MAX_FILE_BYTES)
}

/// Any prefix of a capture's records is a capture.
fn read_start(path: &Path, length: u64) -> Result<(Capture, Option<String>), ReadError> {
    let io_error = |error| ReadError::Io(path.into(), error);
    let problem = |problem| ReadError::Format(path.into(), problem);
    let file = File::open(path).map_err(io_error)?;
    let mut bytes = Vec::new();
    (&file).take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(io_error)?;
    format::check_header(&bytes).map_err(problem)?;
    if file.metadata().map_err(io_error)?.len() > MAX_FILE_BYTES {
        return Err(problem(Problem::TooLarge));
    }
    file.take(length).read_to_end(&mut bytes).map_err(io_error)?;
    format::decode_linked(&bytes).map_err(problem)
}

/// The latest state of a capture, and the mapping that it came from, if it did.
fn read_latest(path: &Path) -> Result<(Capture, Option<Reader>), ReadError> {
    let (mut capture, mapping) = read_file(path)?;
    if let Some(name) = mapping {
        if let Some(reader) = Reader::open(&name)
            && let Some(mut latest) = reader.capture()
        {
            // Excerpts and tensors are too large for the journal, so only the file has them.
            (latest.excerpts, latest.tensors) = (capture.excerpts, capture.tensors);
            if format::validate(&mut latest).is_err() {
                latest.excerpts.clear();
            }
            return Ok((latest, Some(reader)));
        }
        // Whoever removes a mapping first writes the file, which may have happened since we read it.
        capture = read_file(path)?.0;
    }
    if capture.process.ending == Ending::Running && process::has_ended(&capture.process) {
        capture.process.ending = Ending::Cut;
    }
    Ok((capture, None))
}

/// Reads a capture file, preferring its process's shared mapping where that survives. Changes nothing.
pub fn read(path: &Path) -> Result<Capture, ReadError> {
    read_latest(path).map(|(capture, _)| capture)
}

/// Which process a capture is of. For one that has exited, only the start of the file is read.
pub fn read_process(path: &Path) -> Result<Process, ReadError> {
    const USUAL_FIRST_RECORD_BYTES: u64 = 4096;
    match read_start(path, USUAL_FIRST_RECORD_BYTES) {
        Ok((start, _)) if start.process.ending != Ending::Running => Ok(start.process),
        _ => read(path).map(|capture| capture.process),
    }
}

/// Reads and resolves a capture. If its process has ended, also stores the result in the file, so that it
/// can be copied to another machine, and removes the mapping.
pub fn settle(path: &Path) -> Result<Capture, ReadError> {
    let (mut capture, reader) = read_latest(path)?;
    let is_unsettled = reader.is_some() || !capture.process.resolved;
    let is_from_here = process::is_from_this_host(&capture.process);
    resolve(&mut capture);
    // Elsewhere, the program's files may be missing or different, and the original must stay resolvable.
    let may_store = reader.is_some() || (is_from_here && !capture.truncated && path.is_file());
    if is_unsettled && may_store && capture.process.ending != Ending::Running {
        store(&capture, path, reader);
    }
    Ok(capture)
}

/// A failure loses nothing, since the file and the mapping stay as they were.
fn store(capture: &Capture, path: &Path, reader: Option<Reader>) {
    if let Some(reader) = &reader {
        reader.claim();
    }
    if write(capture, path).is_ok()
        && let Some(reader) = reader.filter(|reader| is_same_file(&reader.capture_path(), path))
    {
        reader.remove();
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    fs::canonicalize(a).ok() == fs::canonicalize(b).ok()
}

/// Moves what dead processes left in `/dev/shm` into their capture files.
pub fn sweep() {
    for name in Reader::names() {
        let Some(reader) = Reader::open(&name) else {
            Reader::remove_if_abandoned(&name);
            continue;
        };
        if reader.is_alive() || !reader.claim() {
            continue;
        }
        let path = reader.capture_path();
        let is_wanted = read_file(&path).is_ok_and(|(_, mapping)| mapping == Some(name));
        // A folder that we cannot see may be another container's, whose `vramtrace run` is about to read it.
        let is_in_sight = path.parent().is_some_and(Path::exists);
        match reader.capture() {
            Some(capture) if is_wanted => store(&capture, &path, Some(reader)),
            Some(capture) if !is_in_sight && !process::is_long_silent(&capture.process) => {}
            _ => reader.remove(),
        }
    }
}

/// Asks a running process to walk its holders and write its capture. False if it did not answer in time.
pub fn ask(path: &Path, patience: Duration) -> bool {
    let reader = read_file(path).ok().and_then(|(_, mapping)| Reader::open(&mapping?));
    reader.is_some_and(|reader| reader.ask(patience))
}

/// The capture files of this user's processes that are recording now, with their pids.
pub fn running() -> Vec<(u32, PathBuf)> {
    let readers = Reader::names().into_iter().filter_map(|name| Reader::open(&name));
    let mut found: Vec<_> = readers.filter(Reader::is_alive).map(|r| (r.pid(), r.capture_path())).collect();
    found.sort();
    found
}
