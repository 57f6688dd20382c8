//! Writes the embedded shared libraries to a folder that the dynamic loader can load them from.

use std::ffi::CString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result, cause};

// `EMBEDDED` is empty in a build with VRAMTRACE_LIBRARIES_BESIDE, which uses the files beside the command.
include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

pub const SHIM: &str = "libvramtrace_preload.so";
pub const HOST: &str = "libvramtrace_host.so";
pub const SIM_DRIVER: &str = "libvramtrace_sim_driver.so";
pub const SIM_TOOLKIT: &str = "libvramtrace_sim_toolkit.so";

/// A private folder that holds some of this build's libraries. Its path can go in `LD_PRELOAD`.
pub struct Libraries {
    folder: PathBuf,
}

impl Libraries {
    /// Unpacks the named libraries. Many processes may do so at once, even while others run from the folder.
    pub fn unpack(names: &[&str]) -> Result<Self> {
        let beside = if EMBEDDED.is_empty() { Some(folder_of_command(names)?) } else { None };
        let mut hasher = DefaultHasher::new();
        (DIGEST, &beside).hash(&mut hasher);
        let key = format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());

        let mut refusals = Vec::new();
        for cache in caches() {
            match fill(&cache, &key, names, beside.as_deref()) {
                Ok(folder) => return Ok(Self { folder }),
                Err(error) => refusals.push(format!("{}: {}", cache.display(), cause(&error))),
            }
        }
        Err(Failure::new(format_args!(
            "found no folder to unpack the libraries in; set XDG_CACHE_HOME ({})",
            refusals.join("; ")
        )))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn simulator(&self) -> Result<vramtrace_sim::Layout> {
        let folder = self.folder.join("sim");
        vramtrace_sim::install(&folder, &self.path(SIM_DRIVER), &self.path(SIM_TOOLKIT))
            .map_err(|error| Failure::io("lay out the simulated GPU in", &folder, &error))
    }
}

fn folder_of_command(names: &[&str]) -> Result<PathBuf> {
    let command = std::env::current_exe().map_err(|error| Failure::new(cause(&error)))?;
    match names.iter().map(|name| command.with_file_name(name)).find(|library| !library.exists()) {
        Some(missing) => Err(Failure::new(format_args!(
            "{} is missing, and this build does not carry its libraries",
            missing.display()
        ))),
        None => Ok(command.with_file_name("")),
    }
}

/// The folders to try, best first. The later ones are for a home that is read-only, full or has a space in
/// its name.
fn caches() -> Vec<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = [folder("XDG_CACHE_HOME"), folder("HOME").map(|home| home.join(".cache"))];
    let shared = folder("TMPDIR").into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let own = own.into_iter().flatten().map(|path| path.join("vramtrace"));
    own.chain(shared.map(|path| path.join(format!("vramtrace-libraries-{}", user())))).collect()
}

fn fill(cache: &Path, key: &str, names: &[&str], beside: Option<&Path>) -> io::Result<PathBuf> {
    check_loader_accepts(cache)?;
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(cache)?;
    check_private(cache)?;
    let folder = cache.canonicalize()?.join(key);
    check_loader_accepts(&folder)?;
    builder.create(&folder)?;
    check_executable(&folder)?;

    for &name in names {
        let path = folder.join(name);
        match (beside, EMBEDDED.iter().find(|(embedded, _)| *embedded == name)) {
            (Some(beside), _) => match symlink(beside.join(name), &path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            },
            (None, Some((_, bytes))) => store(&folder, &path, bytes)?,
            (None, None) => return Err(io::Error::other(format!("this build does not carry {name}"))),
        }
    }
    Ok(folder)
}

/// Replaces a file that is missing or damaged, and never writes into one that a program may have mapped.
fn store(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let is_sound = || fs::read(path).is_ok_and(|present| present == bytes);
    if is_sound() {
        return Ok(());
    }
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o500))?;
    // If several processes race, the first one's file is kept, because its program may already be loading it.
    if let Err(lost) = draft.persist_noclobber(path)
        && !is_sound()
    {
        lost.file.persist(path)?;
    }
    Ok(())
}

/// The loader splits its lists at these characters and expands `$`, and has no way to quote them.
fn check_loader_accepts(path: &Path) -> io::Result<()> {
    if path.as_os_str().as_bytes().iter().any(|byte| byte.is_ascii_whitespace() || b":;$".contains(byte)) {
        return Err(io::Error::other("the dynamic loader cannot take a path with a space, :, ; or $"));
    }
    Ok(())
}

/// Checks that no one else can write to the folder, since they could then run code in the user's programs.
fn check_private(folder: &Path) -> io::Result<()> {
    let (link, target) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?);
    if link.uid() != user() || target.uid() != user() || target.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write to it"));
    }
    Ok(())
}

fn check_executable(folder: &Path) -> io::Result<()> {
    if file_system(folder).is_some_and(|status| status.f_flag & libc::ST_NOEXEC != 0) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    Ok(())
}

pub fn file_system(folder: &Path) -> Option<libc::statvfs> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut status = MaybeUninit::zeroed();
    // SAFETY: the path ends in NUL, and any bytes are a valid `statvfs`.
    unsafe { (libc::statvfs(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

fn user() -> u32 {
    // SAFETY: it takes no argument and cannot fail.
    unsafe { libc::geteuid() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_library_is_replaced_and_a_sound_one_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(SHIM);
        fs::write(&path, b"libr").unwrap();
        store(folder.path(), &path, b"library").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"library");

        let inode = fs::metadata(&path).unwrap().ino();
        store(folder.path(), &path, b"library").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().ino(), inode);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        assert!(check_private(folder.path()).is_ok());
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        assert!(check_private(folder.path()).is_err());
    }
}
