//! Live blocks, owners, steps and history; the capture format.

pub mod capture;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use capture::Capture;

pub const EXTENSION: &str = "vramtrace";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(String);

/// Whether a file that begins with these bytes is a capture.
pub fn is_capture(_start: &[u8]) -> bool {
    false
}
/// The capture files in a folder and below it, sorted.
pub fn captures_in(_folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    Ok(Vec::new())
}
/// Reads a capture file, preferring its process's shared mapping where that survives. Changes nothing.
pub fn read(_path: &Path) -> Result<Capture, ReadError> {
    Err(ReadError("not yet".into()))
}
/// Writes a capture atomically, readable by its owner only.
pub fn write(_capture: &Capture, _path: &Path) -> std::io::Result<()> {
    Ok(())
}
/// Fills in symbols, source lines and loops from this machine's files, where they are missing.
pub fn resolve(_capture: &mut Capture) {}
/// Reads and resolves a capture. If its process has ended, also stores the result in the file, so that it
/// can be copied to another machine, and removes the mapping.
pub fn settle(path: &Path) -> Result<Capture, ReadError> {
    read(path)
}
/// Asks a running process to walk its holders and write its capture. False if it did not answer in time.
pub fn ask(_path: &Path, _patience: Duration) -> bool {
    false
}
/// The capture files of this user's processes that are recording now, with their pids.
pub fn running() -> Vec<(u32, PathBuf)> {
    Vec::new()
}
