//! Why the command could not do what it was asked, and the statuses it exits with.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// The exit status for bad input.
const BAD_INPUT: u8 = 2;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: u8,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), status: BAD_INPUT }
    }

    /// "cannot read PATH: no such file or directory"
    pub fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::new(format_args!("cannot {action} {}: {}", path.display(), cause(error)))
    }
}

/// An error in words, without its "(os error 2)".
pub fn cause(error: &io::Error) -> String {
    let text = error.to_string();
    let mut words = text.split(" (os error").next().unwrap_or_default().to_owned();
    if let Some(first) = words.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    words
}
