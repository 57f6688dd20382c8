//! Our own lines on the program's standard error.

use std::io;

/// Prints one line to standard error. Unlike `eprintln!` it takes no lock and cannot panic.
pub fn say(message: impl std::fmt::Display) {
    write_to_stderr(&format!("vramtrace: {message}\n"));
}

pub fn write_to_stderr(text: &str) {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        // SAFETY: the pointer and length are those of a live slice.
        let written = unsafe { libc::write(libc::STDERR_FILENO, rest.as_ptr().cast(), rest.len()) };
        if written > 0 {
            rest = &rest[written as usize..];
        } else if written == 0 || io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return;
        }
    }
}
