//! Lays out the simulated GPU's two libraries so that programs find them under NVIDIA's names.
//!
//! PyTorch's wheels use `DT_RPATH`, which beats `LD_LIBRARY_PATH`, but a library that is already loaded beats
//! both. The loader maps a file once and remembers every name it was asked for by, so preloading one link for
//! each SONAME makes a single library answer to all of them.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io, process};

const DRIVER_SONAMES: &[&str] = &["libcuda.so.1"];
const TOOLKIT_SONAMES: &[&str] = &[
    "libcudart.so.13",
    "libcudart.so.12",
    "libcublas.so.13",
    "libcublas.so.12",
    "libcublasLt.so.13",
    "libcublasLt.so.12",
    "libcudnn.so.9",
    "libcurand.so.10",
    "libnvrtc.so.13",
    "libnvrtc.so.12",
];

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
    let mut preload = Vec::new();
    for (library, sonames) in [(driver, DRIVER_SONAMES), (toolkit, TOOLKIT_SONAMES)] {
        let library = library
            .canonicalize()
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", library.display())))?;
        for &soname in sonames {
            let unversioned = soname.rsplit_once('.').map_or(soname, |(stem, _)| stem);
            link(&library, &dir, soname)?;
            link(&library, &dir, unversioned)?;
            preload.push(soname.to_owned());
        }
    }
    Ok(Layout { preload, library_path: dir })
}

fn link(target: &Path, dir: &Path, name: &str) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let path = dir.join(name);
    if fs::read_link(&path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let draft = dir.join(format!(".{name}.{}.{}", process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed)));
    // A killed process with our pid may have left it.
    let _ = fs::remove_file(&draft);
    std::os::unix::fs::symlink(target, &draft)?;
    fs::rename(&draft, &path)
}
