//! Compiles `crates/sim/values` against an installed PyTorch's own headers, once for each installation.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

macro_rules! sources {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../values/", $name)))),*] };
}

const SOURCES: [(&str, &str); 7] =
    sources!("values.cpp" "call.h" "cpu.h" "operators.h" "scratch.h" "simulator.h" "tensors.h");
const LIBRARY: &str = "libvramtrace_sim_values.so";
/// The C++ standards to try. The older compiles faster, and a PyTorch that needs the newer fails on it at
/// once.
const STANDARDS: [&str; 2] = ["-std=c++17", "-std=c++20"];

pub struct PyTorch {
    /// `libtorch_cpu.so`
    pub library: PathBuf,
    pub has_cxx11_abi: bool,
}

/// The compiled library, in a folder of its own under `cache`. Any number of processes may ask at once.
pub fn cached(pytorch: &PyTorch, cache: &Path) -> Result<PathBuf, String> {
    let failed = |path: &Path, error: io::Error| format!("{}: {error}", path.display());
    let installed = pytorch.library.canonicalize().map_err(|error| failed(&pytorch.library, error))?;
    let metadata = fs::metadata(&installed).map_err(|error| failed(&installed, error))?;
    let mut hasher = DefaultHasher::new();
    (SOURCES, &installed, metadata.len(), metadata.modified().ok()).hash(&mut hasher);
    let folder = cache.join(format!("values-{:016x}", hasher.finish()));
    let library = folder.join(LIBRARY);
    if library.exists() {
        return Ok(library);
    }
    let _lock = lock(&folder).map_err(|error| failed(&folder, error))?;
    if !library.exists() {
        for (name, text) in SOURCES {
            fs::write(folder.join(name), text).map_err(|error| failed(&folder, error))?;
        }
        // The compiler is started from another thread, because `vramtrace run` watches the main thread's
        // children and would report the compiler's growth as a leak.
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().spawn_scoped(scope, || compile(pytorch, &folder));
            worker
                .map_err(|error| error.to_string())?
                .join()
                .unwrap_or(Err("the compiler did not start".into()))
        })?;
    }
    Ok(library)
}

struct Lock(File);

fn lock(folder: &Path) -> io::Result<Lock> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    // SAFETY: the file is open. Where locks do not work, each process compiles for itself.
    while unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } != 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    Ok(Lock(file))
}

impl Drop for Lock {
    /// Unlocks explicitly. Closing the file would not release the lock if another thread has forked
    /// meanwhile.
    fn drop(&mut self) {
        // SAFETY: the file is open.
        unsafe { libc::flock(self.0.as_raw_fd(), libc::LOCK_UN) };
    }
}

fn compile(pytorch: &PyTorch, folder: &Path) -> Result<(), String> {
    let libraries =
        std::path::absolute(pytorch.library.with_file_name("")).map_err(|error| error.to_string())?;
    let headers = libraries.join("../include");
    if !headers.join("ATen").is_dir() {
        return Err(format!("PyTorch's C++ headers are not in {}; its wheels have them", headers.display()));
    }
    let compiler = std::env::var_os("CXX").filter(|name| !name.is_empty()).unwrap_or(OsString::from("c++"));
    let compiler = compiler.to_string_lossy();
    // Such as `ccache g++`.
    let mut words = compiler.split_whitespace();
    let program = words.next().unwrap_or("c++");
    let (draft, log) = (folder.join(format!("draft-{}.so", std::process::id())), folder.join("log"));
    let mut said = Vec::new();
    for standard in STANDARDS {
        let mut command = Command::new(program);
        command.args(words.clone()).current_dir(folder).env_remove("LD_PRELOAD");
        command.args([standard, "-O1", "-w", "-fPIC", "-shared", "-fvisibility=hidden", "-Wfatal-errors"]);
        command.arg(format!("-D_GLIBCXX_USE_CXX11_ABI={}", u8::from(pytorch.has_cxx11_abi)));
        command.arg("-isystem").arg(&headers).arg("values.cpp").arg("-o").arg(&draft);
        command.arg("-L").arg(&libraries).args(["-ltorch_cpu", "-lc10"]);
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| {
            format!("the C++ compiler `{program}` cannot be run ({error}); install g++, or name one in CXX")
        })?;
        if standard == STANDARDS[0] {
            let _ = io::stderr().write_all(b"vramtrace sim: compiling support for this PyTorch, once\n");
        }
        let _ = child.stderr.take().map(|mut errors| io::copy(&mut errors, &mut said));
        // A program that ignores SIGCHLD leaves no status to collect. A compiler that fails leaves no file.
        if child.wait().map_or(true, |status| status.success())
            && fs::rename(&draft, folder.join(LIBRARY)).is_ok()
        {
            return Ok(());
        }
    }
    let _ = fs::write(&log, said);
    Err(format!(
        "`{compiler}` could not compile the support for this PyTorch, and {} says why",
        log.display()
    ))
}
