//! Takes a picture of the Python heap: one native pass, under the GIL.
//!
//! It runs no bytecode and calls none of the program's methods. It makes no Python object, so no collection starts,
//! and it keeps no reference, so nothing lives longer or is finalised here. It changes nothing.
//!
//! An address is trusted only if the cycle collector or Python's public interface gave it. Every other, from a private
//! field of the interpreter's or of PyTorch's, is read through [`Memory`], where a wrong one costs only an answer.
//!
//! `tracked` lists the objects, `roots` finds where paths begin, `heap` marks the objects that lead to a block, and
//! `describe` copies those, with the names that `attributes`, `containers`, `references` and `tensors` give.

mod arrays;
mod attributes;
mod classes;
mod containers;
mod describe;
mod frames;
mod heap;
mod labels;
mod literals;
mod object;
mod optimizers;
mod program;
mod references;
mod roots;
mod tensors;
mod torch;
mod tracked;

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace::internal::record;
use vramtrace_capture::{Block, OriginId};
use vramtrace_holders::{Picture, Vertex};

use self::classes::Classes;
use self::describe::Describer;
use self::heap::Heap;
use self::object::Object;
use self::roots::Roots;
use self::torch::Torch;
use self::tracked::Tracked;
use super::sources::Program;
use crate::memory::Memory;

/// More than a picture and its search need for each object, even if all of them lead to a block.
const ROOM_FOR_AN_OBJECT: usize = 160;
const UNKNOWN_TORCH: &str = "this PyTorch is not one that vramtrace knows: holders will not be named";

static SEEN_TENSORS: AtomicBool = AtomicBool::new(false);
/// Whether untracked tuples and dictionaries are looked into. A data set may have millions, and they matter only if
/// an array in one holds an object that has no other holder.
static IS_DEEP: AtomicBool = AtomicBool::new(false);

pub struct Request<'a> {
    /// Oldest first.
    pub blocks: Vec<Block>,
    /// The origins whose blocks are from malloc.
    pub heap_origins: &'a FxHashSet<OriginId>,
    /// Whether the frames that an exception has just left should be read as if they were still running.
    pub is_after_failure: bool,
}

pub enum Outcome {
    Taken(Box<Picture>, Program),
    /// No Python object could hold any of the blocks.
    Nothing,
    Failed(&'static str),
}

/// What every part of the picture reads with.
pub struct Reader {
    memory: Memory,
    classes: Classes,
    codes: FxHashMap<Object, Rc<frames::Code>>,
    /// By address: all the blocks, and those from malloc.
    blocks: FxHashMap<usize, Vertex>,
    heap_blocks: FxHashSet<usize>,
    has_heap: bool,
}

impl Reader {
    fn heap_block(&self, address: usize) -> Option<Vertex> {
        self.heap_blocks.get(&address).and_then(|address| self.blocks.get(address)).copied()
    }
}

fn is_users_file(file: &str) -> bool {
    vramtrace_analysis::is_users_file(file, &vramtrace::internal::options::Options::get().user_packages)
}

/// Call before the first picture. It needs no GIL.
pub fn prepare() {
    vramtrace::internal::stack::on_code_death(literals::remember);
}

/// Whether a picture has found PyTorch loaded and in use.
pub fn has_seen_tensors() -> bool {
    SEEN_TENSORS.load(Relaxed)
}

/// # Safety
/// The GIL is held.
pub unsafe fn take(request: Request) -> Outcome {
    let Some(layout) = vramtrace::internal::stack::python_layout() else { return Outcome::Nothing };
    let Some(memory) = Memory::new() else {
        return Outcome::Failed("the system does not let this process read its own memory");
    };
    let on_heap = request.blocks.iter().filter(|block| request.heap_origins.contains(&block.origin));
    let heap_blocks: FxHashSet<_> = on_heap.map(|block| block.address as usize).collect();
    let (has_heap, has_tensors) = (!heap_blocks.is_empty(), heap_blocks.len() < request.blocks.len());
    let blocks = request.blocks.iter().map(|block| block.address as usize).zip(0..).collect();
    let mut reader = Reader {
        memory,
        classes: Classes::new(layout),
        codes: FxHashMap::default(),
        blocks,
        heap_blocks,
        has_heap,
    };

    let roots = Roots::find(&mut reader, request.is_after_failure);
    let has_torch = note_torch(&mut reader, &roots, has_tensors);
    if !(has_heap || has_torch) || !has_tensors && roots.is_importing() {
        return Outcome::Nothing;
    }
    if request.blocks.is_empty() {
        return Outcome::Taken(Box::new(Picture::new(Vec::new())), program::read(&mut reader, &roots));
    }
    // SAFETY: the caller's promise, and nothing here runs Python code.
    let Some(tracked) = (unsafe { Tracked::read(&mut reader.memory) }) else {
        return Outcome::Failed("this Python's cycle collector is not laid out as expected");
    };
    // Rust aborts when memory is refused, as it may be under `ulimit -v`. This only asks, and touches no page.
    if std::hint::black_box(&mut Vec::<u8>::new())
        .try_reserve_exact(tracked.len() as usize * ROOM_FOR_AN_OBJECT)
        .is_err()
    {
        return Outcome::Failed("there was not enough host memory for a picture of the heap");
    }
    loop {
        let is_deep = has_heap || IS_DEEP.load(Relaxed);
        let mut heap = Heap::new(&tracked, is_deep);
        roots.prepare(&mut reader, &mut heap);
        heap.explore(&mut reader);
        let torch = Torch::new(&mut reader, |reader, module, name| roots.loaded(reader, module, name));
        let mut describer = Describer::new(&mut reader, heap, Picture::new(request.blocks.clone()), torch);
        roots.describe(&mut describer);
        describer.drain();
        if describer.add_unreached() && !is_deep {
            IS_DEEP.store(true, Relaxed);
            continue;
        }
        let Describer { reader, heap, mut picture, labels, torch, .. } = describer;
        if torch.read == 0 && torch.unread > 1 {
            record::warn(UNKNOWN_TORCH);
        }
        picture.labels = labels.finish(&mut reader.classes, heap.codes);
        let program = Program { optimizers: torch.optimizers, ..program::read(reader, &roots) };
        return Outcome::Taken(Box::new(picture), program);
    }
}

/// Whether PyTorch is loaded.
fn note_torch(reader: &mut Reader, roots: &Roots, has_tensors: bool) -> bool {
    if roots.loaded(reader, c"torch", c"Tensor").is_none() {
        return false;
    }
    if roots.loaded(reader, c"torch._C", c"TensorBase").is_none() && !roots.is_importing() {
        record::warn(UNKNOWN_TORCH);
    }
    if let Some(version) =
        roots.loaded(reader, c"torch.version", c"__version__").filter(|_| !has_seen_tensors())
    {
        record::set_fact("torch", &version.text());
        SEEN_TENSORS.store(has_tensors, Relaxed);
    }
    true
}
