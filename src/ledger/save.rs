//! Writing a capture file, so that a reader sees all of it or the one before.

use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::{Capture, process};
use vramtrace_capture::format;

const OWNER_ONLY: u32 = 0o600;

/// Writes a capture atomically, readable by its owner only.
pub fn write(capture: &Capture, path: &Path) -> io::Result<()> {
    write_linked(capture, None, path)
}

/// As `write`, naming the shared mapping that readers should prefer.
pub fn write_linked(capture: &Capture, mapping: Option<&str>, path: &Path) -> io::Result<()> {
    let bytes = format::encode_linked(capture, mapping);
    if !process::may_write(bytes.len() as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let name = path.file_name().unwrap_or_default().display();
    let draft = path.with_file_name(format!(".{name}.{:x}.draft", process::unique_number()));
    let written = write_then_name(&bytes, &draft)
        .or_else(|_| name_then_write(&bytes, &draft))
        .and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}

/// A process that is killed while it writes then leaves nothing behind. NFS and some others cannot do this.
fn write_then_name(bytes: &[u8], path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file =
        OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).mode(OWNER_ONLY).open(folder)?;
    file.write_all(bytes)?;
    let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let to = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: both paths are C strings.
    let status = unsafe {
        libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn name_then_write(bytes: &[u8], path: &Path) -> io::Result<()> {
    OpenOptions::new().write(true).create_new(true).mode(OWNER_ONLY).open(path)?.write_all(bytes)
}
