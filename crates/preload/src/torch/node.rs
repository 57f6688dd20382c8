//! Reads a `torch::autograd::Node`, whose layout is private.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use vramtrace::internal::record;
use vramtrace_capture::ChainId;

use super::forward::{self, NodeId};

/// The words at which the sequence number may be: after a `weak_ptr`, or after intrusive counts.
const SEQUENCE_WORDS: [usize; 3] = [3, 2, 4];
/// The thread's number follows the sequence number, the topological number and a flag.
const THREAD_AFTER_SEQUENCE: usize = 3;
/// After this many nodes with no match, the layout is not one that we know.
const PATIENCE: u32 = 1_000;

/// The word that proved right, or 0.
static SEQUENCE_WORD: AtomicUsize = AtomicUsize::new(0);
static MISSES: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub struct Node(*const u64);

impl Node {
    /// # Safety
    /// `address` is a node that outlives the result.
    pub unsafe fn at(address: usize) -> Self {
        Self(address as *const u64)
    }

    fn word(self, index: usize) -> u64 {
        // SAFETY: a node is hundreds of bytes long, and only its first eight words are read.
        unsafe { self.0.add(index).read_volatile() }
    }

    /// The same for all nodes of one class.
    pub fn class(self) -> u64 {
        self.word(0)
    }

    /// The thread and the frames that made the node. A guess at the layout counts only if the numbers that
    /// it reads are those of a node that was seen being made.
    pub fn maker(self) -> Option<(u64, ChainId)> {
        let read = |word| {
            let id = NodeId { sequence: self.word(word), thread: self.word(word + THREAD_AFTER_SEQUENCE) };
            Some((id.thread, id.made_at()?))
        };
        let known = SEQUENCE_WORD.load(Relaxed);
        if known != 0 {
            return read(known);
        }
        for word in SEQUENCE_WORDS {
            if let Some(maker) = read(word) {
                SEQUENCE_WORD.store(word, Relaxed);
                return Some(maker);
            }
        }
        if forward::has_seen_nodes() && MISSES.fetch_add(1, Relaxed) == PATIENCE {
            record::warn(
                "this PyTorch is not one that vramtrace knows: backward will not name forward lines",
            );
        }
        None
    }

    /// The class's name, such as `AddmmBackward0`.
    pub fn operator(self) -> String {
        // SAFETY: in the Itanium C++ ABI a `type_info` precedes the virtual functions (it is null without
        // RTTI), and its second word is the mangled name.
        let mangled = unsafe {
            let info = (self.class() as *const *const *const c_char).sub(1).read();
            if info.is_null() { c"" } else { CStr::from_ptr(info.add(1).read()) }
        };
        operator_name(&mangled.to_string_lossy()).to_owned()
    }
}

/// The last identifier of a mangled class name: for `CppNode<Scale>` that is the user's `Scale`.
fn operator_name(mangled: &str) -> &str {
    let (mut name, mut rest) = ("an autograd node", mangled);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        rest = &rest[start..];
        let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
        let length = rest[..digits].parse().unwrap_or(0);
        rest = &rest[digits..];
        // `S1_` refers back to an earlier name.
        let is_reference = rest.starts_with('_') && !rest.starts_with("_GLOBAL__N");
        if let Some((identifier, after)) = rest.split_at_checked(length).filter(|_| !is_reference) {
            (name, rest) = (identifier, after);
        }
    }
    if name == "PyNode" { "a custom autograd Function" } else { name }
}
