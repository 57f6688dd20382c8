//! The C interface that the `vramtrace` Python package calls, through `ctypes` and so without the GIL.
//!
//! The package may come from another release than the shim. Change `VERSION` if a function changes.

use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{UnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};
use vramtrace::internal::ledger;
use vramtrace::internal::options::{Options, parse_size};
use vramtrace::internal::record::{self, Entry};
use vramtrace_analysis::{self as analysis, Settings};
use vramtrace_capture::{Block, Capture, Kind, OwnerId, WalkReason};
use vramtrace_report as report;
use vramtrace_report::text::Style;

use super::schedule;

const VERSION: u32 = 2;
/// Later marks get one only within the run's budget, since a program may make a mark on every step.
const MARKS_SURE_OF_A_WALK: u64 = 16;

#[unsafe(no_mangle)]
extern "C" fn vramtrace_python_version() -> u32 {
    VERSION
}

#[unsafe(no_mangle)]
extern "C" fn vramtrace_python_is_recording() -> bool {
    record::enter().is_some()
}

#[unsafe(no_mangle)]
extern "C" fn vramtrace_python_step() {
    if let Some(mut entry) = record::enter() {
        entry.step();
    }
}

/// The package has put `path`, an instance of `class`, in a context variable. An empty path is no scope.
#[unsafe(no_mangle)]
unsafe extern "C" fn vramtrace_python_scope(path: *const c_char, class: usize) {
    if vramtrace::internal::stack::python_scope_changed(class) {
        return;
    }
    // Where contexts cannot be read, the scope is this thread's.
    // SAFETY: the package passes a string.
    let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
    if let Some(mut entry) = record::enter() {
        let owner = if path.is_empty() { OwnerId::NONE } else { entry.owner(&path) };
        entry.set_scope(owner);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vramtrace_python_mark(name: *const c_char) {
    // SAFETY: the package passes a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    if record::enter().map(|mut entry| entry.mark(&name)).is_some() {
        // So that a diff of two marks can name holders.
        static MARKS: AtomicU64 = AtomicU64::new(0);
        let is_sure = MARKS.fetch_add(1, Relaxed) < MARKS_SURE_OF_A_WALK;
        schedule::request(if is_sure { WalkReason::Asked } else { WalkReason::Step });
    }
}

/// A point in time: blocks that are allocated between two of them are born between them.
#[unsafe(no_mangle)]
extern "C" fn vramtrace_python_now() -> u64 {
    record::enter().map_or(0, |mut entry| entry.now())
}

/// The ledger's count of a device's live bytes, to hold against the framework's own.
#[unsafe(no_mangle)]
extern "C" fn vramtrace_live_bytes(device: c_int) -> u64 {
    u8::try_from(device).ok().zip(record::enter()).map_or(0, |(device, entry)| entry.live_bytes(device))
}

/// The bytes that were allocated between two points and are still live. It is quick.
#[unsafe(no_mangle)]
extern "C" fn vramtrace_python_still_live(from: u64, to: u64) -> u64 {
    record::enter().map_or(0, |entry| born_between(&entry, from, to).iter().map(|block| block.size).sum())
}

/// JSON: `text` describes those blocks if they are more than `allowed` and the leak threshold permit.
#[unsafe(no_mangle)]
unsafe extern "C" fn vramtrace_python_retained(from: u64, to: u64, allowed: *const c_char) -> *mut c_char {
    // SAFETY: the package passes a string.
    let allowed = unsafe { CStr::from_ptr(allowed) }.to_string_lossy();
    answer(|| {
        let allowed = parse_size(&allowed).map_err(|problem| format!("{allowed:?}: {problem}"))?;
        let settings = settings()?;
        let blocks = record::enter().map(|entry| born_between(&entry, from, to)).unwrap_or_default();
        let is_too_much =
            |bytes: u64| bytes > allowed && analysis::reaches_threshold(bytes, settings.leak_threshold);
        if !is_too_much(blocks.iter().map(|block| block.size).sum()) {
            return Ok(json!({ "text": null }));
        }
        let capture = fresh_capture()?;
        let findings = analysis::retained(&capture, &blocks, &settings);
        let text = is_too_much(findings.iter().map(|finding| finding.bytes).sum())
            .then(|| report::retained::render(&findings, capture.process.simulated, &Style::plain()));
        Ok(json!({ "text": text }))
    })
}

/// JSON: the report on this process, as `text`, `json` and `html`, and `has_leak`.
#[unsafe(no_mangle)]
extern "C" fn vramtrace_python_report() -> *mut c_char {
    answer(|| {
        let settings = settings()?;
        let capture = fresh_capture()?;
        let found = analysis::analyse(std::slice::from_ref(&capture), &settings);
        let mut capture = Some(capture);
        Ok(json!({
            "text": report::text::render(&found, &Style::plain()),
            "json": report::json::render(&found),
            "html": vramtrace_html::render(&found, |_| capture.take()),
            "has_leak": found.fails_gate(),
        }))
    })
}

/// Frees an answer.
#[unsafe(no_mangle)]
unsafe extern "C" fn vramtrace_python_free(text: *mut c_char) {
    // SAFETY: it came from `answer`, and is freed once.
    drop(unsafe { CString::from_raw(text) });
}

/// The JSON of what `work` gives, or of its `error`.
fn answer(work: impl FnOnce() -> Result<Value, String> + UnwindSafe) -> *mut c_char {
    let _ours = crate::host::unobserved();
    let result =
        catch_unwind(work).unwrap_or_else(|_| Err("vramtrace failed while making the report".into()));
    let value = result.unwrap_or_else(|error| json!({ "error": error }));
    CString::new(value.to_string()).unwrap_or_default().into_raw()
}

fn settings() -> Result<Settings, String> {
    let options = Options::get();
    Settings::new(options.leak_threshold, options.suppressions.as_deref())
        .map_err(|problem| problem.to_string())
}

fn fresh_capture() -> Result<Capture, String> {
    schedule::walk_now();
    let mut capture = record::enter().ok_or("vramtrace is not recording")?.capture();
    ledger::resolve(&mut capture);
    Ok(capture)
}

/// Not the native heap, which is sampled, nor pinned memory, which PyTorch caches for good.
fn born_between(entry: &Entry, from: u64, to: u64) -> Vec<Block> {
    let mut blocks = entry.live_blocks();
    blocks.retain(|block| {
        (from + 1..=to).contains(&block.birth) && {
            let kind = entry.origin_of(block.origin).space.kind;
            kind.is_live_on_device() || matches!(kind, Kind::Managed | Kind::HostTensor)
        }
    });
    blocks
}
