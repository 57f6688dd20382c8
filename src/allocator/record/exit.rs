//! The end of a process that exits: the last capture, and the report where no `vramtrace run` will print it.
//!
//! Static destructors free memory, so this runs after all of them. Our own finaliser is called among them,
//! and registers an exit handler, which glibc then calls once they are all done. It makes no CUDA call.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::recording::{self, Recording};
use super::{framework, thread};
use crate::cuda::loader;
use crate::ledger::{self, lock};
use crate::options::Options;
use crate::stderr::{say, write_to_stderr};
use vramtrace_analysis::{self as analysis, Gate, Settings};
use vramtrace_capture::{AttachMode, Ending};
use vramtrace_report::text::{self, Style};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[used]
#[unsafe(link_section = ".fini_array")]
static FINALISER: extern "C" fn() = finaliser;

extern "C" fn finaliser() {
    // SAFETY: once recording has started this code is never unloaded, so the handler stays valid.
    if recording::current().is_some() && unsafe { on_exit(exiting, std::ptr::null_mut()) } != 0 {
        exiting(1, std::ptr::null_mut());
    }
}

/// Keeps `dlclose` from unloading the code that our thread and our handlers run.
pub(super) fn stay_loaded() {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` gives a name that lives as long as this code does.
    unsafe {
        let mut place = std::mem::zeroed::<libc::Dl_info>();
        // Naming the finaliser also makes the linker keep it.
        if libc::dladdr(std::ptr::from_ref(std::hint::black_box(&FINALISER)).cast(), &mut place) != 0
            && !place.dli_fname.is_null()
        {
            // An executable cannot be opened by name, and need not be.
            loader::reopen(CStr::from_ptr(place.dli_fname), libc::RTLD_NODELETE);
        }
    }
}

/// Notes the status of a process that is about to call `_exit`, as a worker does when it has finished. It is safe in
/// a signal handler, and in the child of a `vfork`.
pub fn leaving(status: c_int) {
    if let Some(recording) = recording::current().filter(|recording| recording.pid == std::process::id()) {
        recording.ledger.mapping().header().left_with.store(256 + u32::from(status as u8), Relaxed);
    }
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    let recording = recording::current().filter(|recording| recording.pid == std::process::id());
    if recording.is_some() {
        framework::finish();
    }
    // A thread that exits from a signal handler may be inside the ledger. The mapping then has to do.
    let failure = recording.and_then(|recording| thread::inside(|| finish(recording, status))).flatten();
    if let Some(failure) = failure.filter(|_| status == 0) {
        // SAFETY: flushing every stream is all that `exit` had left to do.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(failure);
        }
    }
}

/// Returns the status with which the gate fails the run, if it does.
fn finish(recording: &Recording, status: c_int) -> Option<c_int> {
    let options = Options::get();
    recording.native_walks.settle();
    let mut saving = lock(&recording.saving);
    saving.is_final = true;
    // Frees go unrecorded once recording has stopped, so what is live then was not "never freed".
    let ending = if recording::is_off() { Ending::Cut } else { Ending::Exited };
    recording.ledger.update_process(|process| (process.ending, process.exit_status) = (ending, Some(status)));
    let mut capture = recording.ledger.capture();
    let is_saved = recording.save(&mut saving, &capture);
    if is_saved || !recording.path.as_ref().is_some_and(|path| path.exists()) {
        recording.ledger.mapping().give_up();
    }

    let prints = options.report && capture.process.way != AttachMode::Library;
    if !prints && !options.fail_on_leak {
        return None;
    }
    ledger::resolve(&mut capture);
    if is_saved {
        recording.save(&mut saving, &capture);
    }
    let settings =
        Settings::new(options.leak_threshold, options.suppressions.as_deref()).unwrap_or_else(|error| {
            say(format_args!("{error}; nothing is suppressed"));
            Settings { leak_threshold: options.leak_threshold, ..Settings::default() }
        });
    let report = analysis::analyse(&[capture], &settings);
    let failure = Some(report.gate()).filter(|&gate| options.fail_on_leak && gate != Gate::Pass);
    if prints || failure.is_some() {
        write_to_stderr(&text::render(&report, &Style::for_stderr()));
    }
    if let Some(message) = failure.and_then(Gate::message) {
        say(format_args!("{message}"));
    }
    failure.map(|gate| gate.status().into())
}
