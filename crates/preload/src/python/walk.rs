//! Loads the walk into the interpreter, and runs it over the ledger's live blocks.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use rustc_hash::FxHashSet;
use vramtrace::allocator::record;
use vramtrace::ledger::capture::{Block, ChainId, Kind, WalkReason};

use super::answer::{Question, is_heap};
use super::api::Object;
use super::object::{Owned, Python};
use super::{answer, collector, natives, schedule};

macro_rules! source {
    ($name:literal) => {
        include_str!(concat!("../../../../python/vramtrace/_walk/", $name, ".py"))
    };
}

const SOURCES: [(&CStr, &str); 11] = [
    (c"__init__", source!("__init__")),
    (c"cycles", source!("cycles")),
    (c"edges", source!("edges")),
    (c"frames", source!("frames")),
    (c"heap", source!("heap")),
    (c"holdings", source!("holdings")),
    (c"kinds", source!("kinds")),
    (c"paths", source!("paths")),
    (c"pytorch", source!("pytorch")),
    (c"roots", source!("roots")),
    (c"search", source!("search")),
];

/// A walk can fail because another thread changed what it was reading. After this many in a row, we stop.
const MOST_FAILURES: u32 = 3;
const LARGE_BUFFER: u64 = 2 << 20;

/// The `load` method of the loader, which is never freed.
static LOAD: AtomicPtr<Object> = AtomicPtr::new(std::ptr::null_mut());
static REGISTERED: AtomicBool = AtomicBool::new(false);
static SEEN_TORCH: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The addresses of the blocks on the native heap, for the walk in progress.
    pub static HEAP_BLOCKS: RefCell<FxHashSet<usize>> = RefCell::default();
    /// The event of the first walk that saw a tensor.
    static START_UP: Cell<u64> = const { Cell::new(0) };
    static READS_GRAPHS: Cell<bool> = const { Cell::new(false) };
    static FAILURES: Cell<u32> = const { Cell::new(0) };
}

/// Whether a walk has found PyTorch loaded and in use.
pub fn has_seen_torch() -> bool {
    SEEN_TORCH.load(Relaxed)
}

/// Whether backward has gone on in the middle of a walk that counted on its being still.
pub fn is_overtaken() -> bool {
    READS_GRAPHS.get() && crate::torch::gate::is_open()
}

/// Returns whether later walks are worth trying.
pub fn run(python: Python, reason: WalkReason, backward_is_still: bool) -> bool {
    let _paused = collector::pause(python);
    READS_GRAPHS.set(backward_is_still);
    if try_walk(python, reason, backward_is_still).is_some() {
        FAILURES.set(0);
        return true;
    }
    let error = python.take_error();
    FAILURES.set(FAILURES.get() + 1);
    if FAILURES.get() == 1 {
        record::warn(&format!("a search for holders failed, so some may not be named: {error}"));
    }
    FAILURES.get() < MOST_FAILURES
}

fn try_walk(python: Python, reason: WalkReason, backward_is_still: bool) -> Option<()> {
    if !REGISTERED.swap(true, Relaxed) {
        module(python, "atexit", 0)?
            .attribute(c"register")?
            .call(&[&python.function(&schedule::AT_EXIT)?])?;
    }
    let Some((event, blocks)) = live_blocks() else { return Some(()) };
    let has_tensors = blocks.iter().any(|(kind, _)| !is_heap(*kind));
    let heap = || blocks.iter().filter(|(kind, _)| is_heap(*kind)).map(|(_, block)| block);
    let has_heap = heap().next().is_some();
    if has_tensors && START_UP.get() == 0 {
        START_UP.set(event);
    }
    let words = blocks.iter().flat_map(|(_, block)| [block.address, block.size, block.origin.0.into()]);
    let table = python.bytes(&words.flat_map(u64::to_ne_bytes).collect::<Vec<_>>())?;
    let walk = module(python, "__init__", 1)?;
    if let Some(version) = walk.attribute(c"torch_version")?.call(&[])?.as_bytes() {
        record::set_fact("torch", &String::from_utf8_lossy(version));
        SEEN_TORCH.store(has_tensors, Relaxed);
    }
    let shim = natives::shim(python, &module(python, "gc", 0)?)?;

    // Most of a heap is libraries' code, so first look only near the user's names. That is ten times quicker.
    let is_routine = has_tensors && matches!(reason, WalkReason::Step | WalkReason::Exit);
    for &is_whole in &[false, true][usize::from(!is_routine)..] {
        // The documentation strings that imports leave would lead the walk through every class.
        let buffers = heap().filter(|block| block.birth > START_UP.get() || block.size >= LARGE_BUFFER);
        HEAP_BLOCKS.set(buffers.map(|block| block.address as usize).collect());
        // As in `_walk/__init__.py`, lowest bit first.
        let flags = [has_tensors, has_heap, backward_is_still, is_whole];
        let flags =
            python.number(flags.iter().rev().fold(0, |flags, &flag| flags << 1 | usize::from(flag)))?;
        let found = walk.attribute(c"walk")?.call(&[&shim, &table, &flags])?;
        let question = Question { event, reason, is_whole, blocks: &blocks };
        let json = found.as_bytes();
        if catch_unwind(|| answer::record(&question, json)).unwrap_or(true) {
            break;
        }
    }
    Some(())
}

/// The event count and the blocks that a Python object could hold, with tensors after the native heap.
fn live_blocks() -> Option<(u64, Vec<(Kind, Block)>)> {
    let mut entry = record::enter_if_recording()?;
    let wanted = |block: Block| {
        let origin = entry.origin_of(block.origin);
        let kind = origin.space.kind;
        // Heap with no stack is from start-up and imports. Every module leads to some of it.
        let is_start_up = kind == Kind::Heap && origin.python == ChainId::NONE && origin.backward.is_none();
        (!kind.is_pages() && kind != Kind::Mapping && !is_start_up).then_some((kind, block))
    };
    let mut blocks: Vec<_> = entry.live_blocks().into_iter().filter_map(wanted).collect();
    blocks.sort_by_key(|(kind, block)| (!is_heap(*kind), block.birth));
    Some((entry.now(), blocks))
}

/// One of the walk's modules (level 1) or a built-in one (level 0). Neither is left in `sys.modules`.
fn module(python: Python, name: &str, level: usize) -> Option<Owned> {
    if LOAD.load(Relaxed).is_null() {
        LOAD.store(make_loader(python)?.into_raw(), Relaxed);
    }
    // SAFETY: it is never freed.
    let load = unsafe { python.share(LOAD.load(Relaxed)) }?;
    let none = python.none()?;
    load.call(&[&python.text(name)?, &none, &none, &none, &python.number(level)?])
}

fn make_loader(python: Python) -> Option<Owned> {
    const FILE_INPUT: i32 = 257;
    let source = CString::new(source!("loader")).ok()?;
    // SAFETY: the strings end in NUL. The builtins and the class are borrowed, and the rest are new references.
    let class = unsafe {
        let names = python.dictionary([
            (c"__builtins__", python.share((python.0.PyEval_GetBuiltins)())),
            (c"__name__", python.text("vramtrace._walk.loader")),
        ])?;
        let file = c"<vramtrace>/loader.py";
        let code = python.own((python.0.Py_CompileString)(source.as_ptr(), file.as_ptr(), FILE_INPUT))?;
        python.own((python.0.PyEval_EvalCode)(code.raw(), names.raw(), names.raw()))?;
        python.share((python.0.PyDict_GetItemString)(names.raw(), c"Loader".as_ptr()))?
    };
    let sources = python.dictionary(SOURCES.map(|(name, source)| (name, python.text(source))))?;
    class.call(&[&sources])?.attribute(c"load")
}
