//! Lays out the simulated GPU's two libraries so that programs find them under NVIDIA's names.
//!
//! PyTorch's wheels use `DT_RPATH`, which beats `LD_LIBRARY_PATH`, but a library that is already loaded beats
//! both. So each SONAME is preloaded: as a link, or as one of the stubs that `build.rs` makes.

#![forbid(unsafe_code)]

pub mod gpus;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io, process};

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));

const DRIVER: &str = "libcuda.so.1";
const NVML: &str = "libnvidia-ml.so.1";
/// This is deliberately not NCCL's SONAME, so a program's own NCCL still loads and defines any newer
/// functions that the program links to. The toolkit is loaded first, so it gets the calls that it implements.
const NCCL: &str = "libnccl.so";

/// What a program's environment needs in order to run on the simulated GPU.
#[derive(Clone, Debug)]
pub struct Layout {
    /// For `LD_PRELOAD`, after any library that intercepts CUDA. Bare names, so a space in the folder's
    /// name cannot split the list.
    pub preload: Vec<String>,
    /// For the front of `LD_LIBRARY_PATH`.
    pub library_path: PathBuf,
}

/// Links `driver` and `toolkit` into `dir` under each name that programs and linkers ask for.
///
/// Several processes may install into one folder at once, while others run from it.
pub fn install(dir: &Path, driver: &Path, toolkit: &Path) -> io::Result<Layout> {
    fs::create_dir_all(dir)?;
    let dir = dir.canonicalize()?;
    let found = |library: &Path| {
        library
            .canonicalize()
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", library.display())))
    };
    let (driver, toolkit) = (found(driver)?, found(toolkit)?);
    for name in [DRIVER, unversioned(DRIVER), NVML, unversioned(NVML)] {
        link(&driver, &dir.join(name))?;
    }
    link(&toolkit, &dir.join(NCCL))?;
    for &(soname, stub) in STUBS {
        link(&toolkit, &dir.join(unversioned(soname)))?;
        let path = dir.join(soname);
        if !fs::read(&path).is_ok_and(|present| present == stub) {
            replace(&path, |draft| fs::write(draft, stub))?;
        }
    }
    let preload = [DRIVER, TOOLKIT].into_iter().chain(STUBS.iter().map(|(soname, _)| *soname));
    Ok(Layout { preload: preload.map(String::from).collect(), library_path: dir })
}

/// The name that a linker asks for.
fn unversioned(soname: &str) -> &str {
    soname.rsplit_once('.').map_or(soname, |(stem, _)| stem)
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    replace(path, |draft| std::os::unix::fs::symlink(target, draft))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let draft =
        path.with_file_name(format!(".draft.{}.{}", process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed)));
    // A killed process that had our pid may have left this file behind.
    let _ = fs::remove_file(&draft);
    make(&draft)?;
    fs::rename(&draft, path)
}
