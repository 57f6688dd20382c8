//! What the kernel and the environment say of a process.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs;
use std::io::Read;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use vramtrace_capture::{Gauge, Process, file_name};

/// The variables that change how memory is allocated. No others are kept, since they may hold secrets.
const ALLOCATOR_VARIABLES: &[&str] = &[
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "CUDA_MODULE_LOADING",
    "GLIBC_TUNABLES",
    "MALLOC_ARENA_MAX",
    "MALLOC_CONF",
    "MALLOC_MMAP_MAX_",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TOP_PAD_",
    "MALLOC_TRIM_THRESHOLD_",
    "TCMALLOC_RELEASE_RATE",
    "PYTHONMALLOC",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "MKL_DISABLE_FAST_MM",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
    "DNNL_PRIMITIVE_CACHE_CAPACITY",
    "LRU_CACHE_CAPACITY",
    "THP_MEM_ALLOC_ENABLE",
];

/// The launcher nearest to the process comes first: torchrun may itself run under Slurm.
const RANK_VARIABLES: &[&str] = &["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

pub fn describe_this() -> Process {
    let variable = |name: &&str| std::env::var(name).ok();
    let mut facts: BTreeMap<_, _> =
        ALLOCATOR_VARIABLES.iter().filter_map(|name| Some(((*name).to_owned(), variable(name)?))).collect();
    // SAFETY: it returns a static string.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    facts.insert("glibc".into(), glibc.to_string_lossy().into());
    facts.insert("vramtrace".into(), env!("CARGO_PKG_VERSION").into());
    facts.extend(std::thread::available_parallelism().map(|cores| ("cores".into(), cores.to_string())));
    let arguments = fs::read("/proc/self/cmdline").unwrap_or_default();
    Process {
        pid: std::process::id(),
        parent_pid: std::os::unix::process::parent_id(),
        host: host().to_owned(),
        rank: RANK_VARIABLES.iter().filter_map(variable).find_map(|rank| rank.parse().ok()),
        command: program_of(String::from_utf8_lossy(&arguments).split('\0')),
        directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into(),
        start_ticks: start_ticks("self").unwrap_or(0),
        began_unix_millis: unix_nanos() / 1_000_000,
        facts,
        ..Process::default()
    }
}

/// The program, with the script or module that Python runs.
fn program_of<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Vec<String> {
    let program = arguments.next().unwrap_or_default();
    let mut kept = vec![program];
    if file_name(program).starts_with("python") {
        while let Some(argument) = arguments.next() {
            match argument {
                "-W" | "-X" => drop(arguments.next()),
                "-m" => kept.extend([argument].into_iter().chain(arguments.next())),
                _ if argument.starts_with("-c") => kept.push("-c"),
                _ if (argument.starts_with('-') && argument != "-") || argument.is_empty() => {}
                _ => kept.push(argument),
            }
            if kept.len() > 1 {
                break;
            }
        }
    }
    kept.into_iter().map(str::to_owned).collect()
}

fn host() -> &'static str {
    static HOST: OnceLock<String> = OnceLock::new();
    HOST.get_or_init(|| fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned())
}

pub fn is_from_this_host(process: &Process) -> bool {
    process.host == host()
}

struct Status {
    /// Its main thread has ended. Others may still be running.
    is_zombie: bool,
    /// A main thread that has ended is still counted.
    threads: u64,
    start_ticks: u64,
}

fn status(pid: &str) -> Option<Status> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse().ok();
    Some(Status { is_zombie: fields.first() == Some(&"Z"), threads: number(17)?, start_ticks: number(19)? })
}

/// `None` for a process that is gone, or only waits to be reaped.
fn start_ticks(pid: &str) -> Option<u64> {
    status(pid).filter(|status| !status.is_zombie || status.threads > 1).map(|status| status.start_ticks)
}

/// The names of the threads that we keep in the program's process.
pub const KEEPER_THREAD: &str = "vramtrace";
pub const WALK_THREAD: &CStr = c"vramtrace-walk";

/// Whether the first thread has left by `pthread_exit`, and only ours remain. A process ends with its last
/// thread, so ours must then end too.
pub fn only_our_threads_remain() -> bool {
    let is_the_programs = |task: &fs::DirEntry| {
        let name = fs::read(task.path().join("comm")).unwrap_or_default();
        ![KEEPER_THREAD.as_bytes(), WALK_THREAD.to_bytes()].contains(&name.trim_ascii_end())
    };
    // The first thread is listed until the process ends.
    status("self").is_some_and(|status| status.is_zombie)
        && fs::read_dir("/proc/self/task")
            .is_ok_and(|tasks| tasks.flatten().filter(is_the_programs).count() <= 1)
}

pub fn has_ended(process: &Process) -> bool {
    if is_from_this_host(process) {
        start_ticks(&process.pid.to_string()) != Some(process.start_ticks)
    } else {
        is_long_silent(process)
    }
}

/// It has missed many writes of its capture.
pub fn is_long_silent(process: &Process) -> bool {
    const SILENCE_MILLIS: u64 = 10 * 60 * 1000;
    unix_nanos() / 1_000_000 > process.began_unix_millis + process.millis + SILENCE_MILLIS
}

fn unix_nanos() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// Tells apart files of processes that share a pid: in two containers, or before and after `exec`.
pub fn unique_number() -> u64 {
    unix_nanos() & 0xffff_ffff_ffff
}

/// Whether a file may be this long. Passing `ulimit -f` raises a signal that would kill the program.
pub fn may_write(bytes: u64) -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    bytes <= limit.rlim_cur
}

pub fn read_resident(gauges: &mut Vec<(Gauge, u64)>) {
    // SAFETY: it has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    // One read, since the program's own thread pays for each system call.
    let mut line = [0; 128];
    let length = fs::File::open("/proc/self/statm").and_then(|mut file| file.read(&mut line)).unwrap_or(0);
    let statm = str::from_utf8(&line[..length]).unwrap_or_default();
    let sizes = statm.split_whitespace().skip(1).filter_map(|pages| pages.parse::<u64>().ok());
    gauges.extend([Gauge::Resident, Gauge::ResidentShared].into_iter().zip(sizes.map(|pages| pages * page)));
}

#[cfg(test)]
mod tests {
    use super::program_of;

    #[test]
    fn only_the_program_and_its_script_are_kept() {
        for (typed, kept) in [
            ("/bin/python3 -u -X faulthandler train.py --token secret", "/bin/python3 train.py"),
            ("python -m lab.train --token secret", "python -m lab.train"),
            ("python -c secret", "python -c"),
            ("python - secret", "python -"),
            ("./train secret", "./train"),
        ] {
            assert_eq!(program_of(typed.split(' ')).join(" "), kept);
        }
    }
}
