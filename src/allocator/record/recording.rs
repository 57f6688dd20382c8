//! Starting and stopping the recording, and saving it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::os::unix::fs::DirBuilderExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex};

use super::locals::Locals;
use super::native_walks::NativeWalks;
use super::thread;
use super::{exit, fork, keeper, observers};
use crate::ledger::{self, EXTENSION, Ledger, Limits, SharedCatalog, lock, process};
use crate::options::{DEFAULT_OUTPUT, Options};
use crate::stderr::say;
use vramtrace_capture::{AttachMode, Capture, Process};

static IS_OFF: AtomicBool = AtomicBool::new(false);
static CURRENT: AtomicPtr<Recording> = AtomicPtr::new(std::ptr::null_mut());
pub(super) static SETUP: Mutex<Setup> = Mutex::new(Setup {
    way: AttachMode::Library,
    simulated: false,
    facts: BTreeMap::new(),
    warnings: Vec::new(),
    crate_folder: None,
    catalog: None,
});

const MAX_WARNINGS: usize = 32;

/// What is known before recording starts. A forked child starts from it again.
pub(super) struct Setup {
    way: AttachMode,
    simulated: bool,
    facts: BTreeMap<String, String>,
    warnings: Vec<String>,
    crate_folder: Option<String>,
    pub catalog: Option<Arc<SharedCatalog>>,
}

impl Setup {
    fn describe(&self, process: &mut Process) {
        (process.way, process.simulated) = (self.way, self.simulated);
        process.facts.extend(self.facts.clone());
        process.warnings.clone_from(&self.warnings);
        let own = || (self.way != AttachMode::Shim).then(|| env!("CARGO_MANIFEST_DIR").to_owned());
        process.crate_folder = self.crate_folder.clone().or_else(own);
    }
}

pub(super) struct Recording {
    pub ledger: Arc<Ledger>,
    pub pid: u32,
    pub path: Option<PathBuf>,
    pub locals: Mutex<Locals>,
    pub saving: Mutex<Saving>,
    pub native_walks: NativeWalks,
}

#[derive(Default)]
pub(super) struct Saving {
    pub is_final: bool,
    has_failed: bool,
}

#[inline]
pub(super) fn is_off() -> bool {
    IS_OFF.load(Relaxed)
}

/// Whether recording has started and not stopped. Never starts it.
#[inline]
pub fn is_recording() -> bool {
    !is_off() && current().is_some()
}

#[inline]
pub(super) fn current() -> Option<&'static Recording> {
    // SAFETY: it is null or came from `Box::leak`.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// Says how vramtrace got in, before the first allocation. The shim outranks `install!()`, and that the library.
pub fn arrive(way: AttachMode) {
    update(|setup| setup.way = setup.way.max(way));
}

/// This and the next three may be called before recording starts, and do not start it.
pub fn set_simulated() {
    update(|setup| setup.simulated = true);
}

pub fn set_crate_folder(folder: &str) {
    update(|setup| setup.crate_folder = Some(folder.to_owned()));
}

pub fn set_fact(name: &str, value: &str) {
    update(|setup| drop(setup.facts.insert(name.to_owned(), value.to_owned())));
}

/// Says it on standard error, once, and keeps it for the report.
pub fn warn(message: &str) {
    update(|setup| {
        if setup.warnings.len() < MAX_WARNINGS && !setup.warnings.iter().any(|known| known == message) {
            say(message);
            setup.warnings.push(message.to_owned());
        }
    });
}

fn update(change: impl Fn(&mut Setup)) {
    let work = || {
        if fork::left_locks_held() {
            return;
        }
        fork::watch();
        let mut setup = lock(&SETUP);
        change(&mut setup);
        if let Some(recording) = current() {
            recording.ledger.update_process(|process| setup.describe(process));
        }
    };
    // A caller that holds an entry is inside already, but holds none of the ledger's locks.
    thread::inside(work).unwrap_or_else(|| contained(work));
}

/// Runs recorder code. If it panics, recording stops and the program goes on.
#[inline(always)]
pub(super) fn contained<T: Default>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        stop("an internal error");
        T::default()
    })
}

#[cold]
pub(super) fn stop(cause: impl Display) {
    if IS_OFF.swap(true, Relaxed) {
        return;
    }
    let message = format!("recording stopped ({cause}); allocation goes on, and the capture ends here");
    say(&message);
    if let Some(recording) = current() {
        let _ = catch_unwind(AssertUnwindSafe(|| {
            recording.ledger.update_process(|process| process.warnings.push(message));
        }));
    }
}

/// In a forked child: it will record afresh if it allocates, or never if `for_good`.
pub(super) fn leave_to_parent(for_good: bool) {
    if let Some(recording) = current() {
        recording.ledger.leave_to_parent();
    }
    CURRENT.store(std::ptr::null_mut(), Release);
    IS_OFF.fetch_or(for_good, Relaxed);
}

pub(super) fn start() -> Option<&'static Recording> {
    if let Some(recording) = current() {
        return Some(recording);
    }
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    // A guest may not stop the program, so a bad value is only reported.
    if !HAS_COMPLAINED.swap(true, Relaxed) {
        Options::bad_values().iter().for_each(|value| say(format_args!("{value}; using the default")));
    }
    if !Options::get().record {
        IS_OFF.store(true, Relaxed);
        return None;
    }
    // These take the loader's lock, which a thread that waits for ours may hold.
    exit::stay_loaded();
    fork::watch();
    let observers = observers::for_ledger();

    let mut setup = lock(&SETUP);
    if let Some(recording) = current() {
        return Some(recording);
    }
    let mut process = process::describe_this();
    setup.describe(&mut process);
    let (pid, path) = (process.pid, capture_path(&process));
    let catalog =
        setup.catalog.get_or_insert_with(|| Arc::new(SharedCatalog::new(Limits::default()))).clone();
    let ledger =
        Ledger::new(process, catalog, path.as_deref(), observers).inspect_err(|error| stop(error)).ok()?;
    let recording = Recording {
        ledger: Arc::new(ledger),
        pid,
        path,
        locals: Mutex::default(),
        saving: Mutex::default(),
        native_walks: NativeWalks::new(),
    };
    let recording = Box::leak(Box::new(recording));
    recording.save(&mut lock(&recording.saving), &recording.ledger.capture());
    CURRENT.store(recording, Release);
    drop(setup);
    if recording.path.is_some() {
        keeper::spawn(recording);
    }
    Some(recording)
}

/// A linked program writes no file unless it is asked to.
fn capture_path(process: &Process) -> Option<PathBuf> {
    let default = (process.way == AttachMode::Shim).then_some(Path::new(DEFAULT_OUTPUT));
    let folder = std::path::absolute(Options::get().output.as_deref().or(default)?).ok()?;
    let _ = std::fs::DirBuilder::new().recursive(true).mode(0o777).create(&folder);
    let program = process.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let unique = format!("{}-{:x}", process.pid, process::unique_number());
    // `vramtrace run` knows its own captures by this value.
    let run = std::env::var("VRAMTRACE_RUN").unwrap_or_default();
    let parts = [program, &process.host, &unique, &run].map(|part| {
        let plain = part.chars().filter(|&c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        plain.skip_while(|&c| c == '.' || c == '-').take(48).collect::<String>()
    });
    let name = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
    Some(folder.join(format!("{name}.{EXTENSION}")))
}

impl Recording {
    /// Writes the capture file, if there is one. The first failure is reported, and later saves try again.
    pub fn save(&self, saving: &mut Saving, capture: &Capture) -> bool {
        let Some(path) = &self.path else { return false };
        let mapping = self.ledger.mapping().name().filter(|_| !saving.is_final);
        let written = ledger::write_linked(capture, mapping, path);
        if let Err(error) = &written
            && !std::mem::replace(&mut saving.has_failed, true)
        {
            say(format_args!("cannot write the capture {path:?}: {error}; the program goes on"));
        }
        written.is_ok()
    }
}
