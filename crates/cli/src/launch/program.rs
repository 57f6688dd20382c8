//! The program to run, and what its file tells of why it cannot be started or intercepted.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueHint;
use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache};

use crate::failure::{CANNOT_EXECUTE, Failure, NOT_FOUND, cause};

#[derive(clap::Args)]
pub struct ProgramArgs {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
}

impl ProgramArgs {
    pub fn name(&self) -> &OsStr {
        &self.program[0]
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(self.name());
        command.args(&self.program[1..]);
        command
    }
}

/// The file that `exec` would take for this name.
fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|path| path.exists());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|it| is_executable(it))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
}

pub fn is_runnable(program: &OsStr) -> bool {
    locate(program).is_some_and(|path| is_executable(&path))
}

pub fn failure_to_start(program: &OsStr, error: &io::Error) -> Failure {
    let name = program.display();
    let (why, status) = match (error.kind(), locate(program)) {
        (io::ErrorKind::NotFound, Some(_)) => ("its interpreter was not found".to_owned(), NOT_FOUND),
        (io::ErrorKind::NotFound, None) if Path::new(program).is_file() => {
            (format!("not found on PATH; for the file in this folder, write ./{name}"), NOT_FOUND)
        }
        (io::ErrorKind::NotFound, None) => ("not found".to_owned(), NOT_FOUND),
        (_, Some(path)) if path.is_dir() => ("it is a folder".to_owned(), CANNOT_EXECUTE),
        _ => (cause(error), CANNOT_EXECUTE),
    };
    Failure { message: format!("cannot run {name}: {why}"), status }
}

/// Returns why the dynamic loader would not preload the shim into this program, if its file shows a reason.
pub fn obstacle_to_preloading(program: &OsStr) -> Option<&'static str> {
    let file = File::open(locate(program)?).ok()?;
    let metadata = file.metadata().ok()?;
    // SAFETY: they take no argument and cannot fail.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    if (metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != user)
        || (metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != group)
    {
        return Some("is set-user-ID or set-group-ID, so it ignores LD_PRELOAD");
    }

    let file = &ReadCache::new(file);
    if FileKind::parse(file).ok()? == FileKind::Elf32 {
        return Some("is not a 64-bit program");
    }
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let has_loader =
        header.program_headers(endian, file).ok()?.iter().any(|it| it.p_type(endian) == PT_INTERP);
    (!has_loader).then_some("is statically linked, so it ignores LD_PRELOAD")
}
