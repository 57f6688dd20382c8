//! Writes to standard output, standard error and output files, and shows progress.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use vramtrace::internal::stderr::write_to_stderr;
use vramtrace_report::text::harmless;

use crate::failure::{Failure, Result, cause};

pub fn can_redraw(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// One line on standard error.
pub fn say(message: impl Display) {
    vramtrace::internal::stderr::say(harmless(&message.to_string()));
}

/// Writes to standard output. A closed pipe, as after `| head`, is not an error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format_args!("cannot write to standard output: {}", cause(&error))))
        }
        _ => Ok(()),
    }
}

/// Reports quote source code, so a new file is as private as the capture it came from.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(bytes)).map_err(|error| Failure::io("write", path, &error))
}

/// A progress counter, which appears only if the work takes long.
pub struct Progress {
    work: &'static str,
    total: usize,
    done: usize,
    redraws: bool,
    began: Instant,
    due: Instant,
    is_on_screen: bool,
}

impl Progress {
    pub fn new(work: &'static str, total: usize) -> Self {
        let (redraws, began) = (can_redraw(&io::stderr()), Instant::now());
        Self { work, total, done: 0, redraws, began, due: began + Self::pause(redraws), is_on_screen: false }
    }

    /// The time between updates. It is longer for a log file, which keeps every line.
    fn pause(redraws: bool) -> Duration {
        Duration::from_millis(if redraws { 500 } else { 30_000 })
    }

    /// Waits for the next piece's result.
    pub fn receive<T>(&mut self, results: &Receiver<T>) -> Option<T> {
        loop {
            if Instant::now() >= self.due {
                self.show();
            }
            match results.recv_timeout(self.due.saturating_duration_since(Instant::now())) {
                Err(RecvTimeoutError::Timeout) => {}
                result => {
                    self.done += 1;
                    return result.ok();
                }
            }
        }
    }

    fn show(&mut self) {
        (self.due, self.is_on_screen) = (Instant::now() + Self::pause(self.redraws), self.redraws);
        let (piece, seconds) = (self.done + 1, self.began.elapsed().as_secs());
        let end = if self.redraws { '\r' } else { '\n' };
        write_to_stderr(&format!("vramtrace: {} {piece} of {} ({seconds} s){end}", self.work, self.total));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_on_screen {
            write_to_stderr("\x1b[K");
        }
    }
}
