//! Reads what PyTorch's tensors and autograd nodes refer to, with no call into PyTorch.
//!
//! Their layouts are private, and threads that do not hold the GIL may free them at any moment. So every read goes
//! through [`Memory`], and a word counts as a reference only if it points to an object of the right class.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use vramtrace::internal::record;

use super::backward;
use super::classes::{self, Class, Classes, NodeClass};
use super::real::Real;
use crate::memory::{Memory, WORD, is_pointer};

/// The virtual table of a kind of node that adds no field to `Node`.
const BARE_NODE: &CStr = c"_ZTVN5torch8autograd21UndefinedGradBackwardE";
/// A node's edges and hooks are vectors among these words. After them come unused slots, which may hold anything.
const NODE_VECTORS: std::ops::Range<usize> = 7..35;
const SMALLEST_NODE: usize = 256;
const SMALLEST_TENSOR: usize = 160;
/// Where in a `TensorImpl` its storage and its autograd data may be, and its Python object.
const TENSOR_PARTS: std::ops::Range<usize> = 2..5;
const PYTHON_SLOTS: [usize; 3] = [7, 6, 8];
/// From the Python object: the sizes and strides, the storage offset, and then the count and type of the elements.
const SLOT_TO_COUNT: usize = 13;
/// The gradient comes after a name, whose size depends on the C++ library's ABI. The node comes next.
const GRADIENT_WORDS: [usize; 3] = [1, 2, 5];
const VIEW_META_WORDS: usize = 32;
const LONGEST_VECTOR: usize = 16 << 20;
const UNKNOWN: &str = "this PyTorch is not one that vramtrace knows: autograd graphs will not be followed";

/// 0 until a node has been made, and if this PyTorch's autograd is not one that we know.
static BARE_NODE_TABLE: AtomicUsize = AtomicUsize::new(0);

/// Call when the first node is made. It takes the loader's lock, which a picture must not wait for.
#[cold]
pub fn prepare() {
    match Real::new(BARE_NODE).find().filter(|_| backward::is_bound()) {
        Some(symbol) => BARE_NODE_TABLE.store(symbol + 2 * WORD, Relaxed),
        None => record::warn(UNKNOWN),
    }
}

/// A reference from a tensor or a node.
#[derive(Clone, Copy)]
pub enum Link {
    /// To what may be a block.
    Data(usize),
    Heap(usize),
    /// To a tensor.
    Gradient(usize),
    Base(usize),
    Part(usize),
    Leaf(usize),
    Saved(usize),
    /// To a node.
    Graph(usize),
    Next(usize),
    /// To what may be a Python object.
    Packed(usize),
    Context(usize),
    Hook(usize),
}

pub struct Reader {
    classes: Classes,
    /// The words of `Node` itself. `None` if graphs must not be read.
    node_words: Option<usize>,
    has_heap: bool,
}

impl Reader {
    /// With `has_heap`, the links include the pieces of the native heap that tensors and nodes are made of.
    pub fn new(memory: &mut Memory, has_heap: bool) -> Self {
        let table = BARE_NODE_TABLE.load(Relaxed);
        let node_words = classes::words_by_table(memory, table, SMALLEST_NODE);
        if table != 0 && node_words.is_none() {
            record::warn(UNKNOWN);
        }
        Self { classes: Classes::default(), node_words, has_heap }
    }

    /// A tensor that has been destroyed has no references, and under some mallocs still has its class.
    fn is_tensor(&mut self, memory: &mut Memory, address: usize) -> bool {
        matches!(self.classes.of(memory, address), Some(Class::Tensor | Class::CompoundTensor))
            && memory.field(address, 1).is_some_and(|counts| counts as u32 != 0)
    }

    fn is_node(&mut self, memory: &mut Memory, address: usize) -> bool {
        self.node_words.is_some() && matches!(self.classes.of(memory, address), Some(Class::Node(_)))
    }

    /// The C++ side of a Python tensor. Before PyTorch 2.10 a flag comes first.
    pub fn tensor_of(&mut self, memory: &mut Memory, python: usize) -> Option<usize> {
        memory.words(python + 2 * WORD, 2).into_iter().find(|&word| self.is_tensor(memory, word))
    }

    pub fn node_of(&mut self, memory: &mut Memory, python: usize) -> Option<usize> {
        memory.field(python, 2).filter(|&word| self.is_node(memory, word))
    }

    /// The words of a tensor that may point to its Python object.
    pub fn python_slots(memory: &mut Memory, tensor: usize) -> [usize; 3] {
        PYTHON_SLOTS.map(|word| memory.field(tensor, word).unwrap_or(0) & !1)
    }

    /// The number of a tensor's elements, and the bytes of each.
    pub fn elements(memory: &mut Memory, tensor: usize, python: usize) -> Option<(u64, u64)> {
        let slot =
            PYTHON_SLOTS[Self::python_slots(memory, tensor).iter().position(|&word| word == python)?];
        let element = element_bytes(memory.field(tensor, slot + SLOT_TO_COUNT + 1)?);
        Some((memory.field(tensor, slot + SLOT_TO_COUNT)? as u64, element))
    }

    /// Where the flag is differs between releases, so PyTorch is asked. It is shown copies, which no thread can free.
    #[cfg(target_arch = "x86_64")]
    pub fn requires_gradient(&mut self, memory: &mut Memory, tensor: usize) -> bool {
        static REAL: Real = Real::new(c"_ZNK3c1010TensorImpl13requires_gradEv");
        let mut copy = memory.words(tensor, SMALLEST_TENSOR / WORD);
        let is_meta = |&word: &usize| {
            let class = copy.get(word).and_then(|&part| self.classes.of(memory, part));
            matches!(class, Some(Class::AutogradMeta | Class::ViewMeta))
        };
        let Some((word, real)) = TENSOR_PARTS.into_iter().find(is_meta).zip(REAL.find()) else {
            return false;
        };
        let mut meta = memory.words(copy[word], 2 * VIEW_META_WORDS);
        meta.resize(2 * VIEW_META_WORDS, 0);
        // A view's answer comes from its base, which is not copied.
        if self.classes.of(memory, copy[word]) != Some(Class::AutogradMeta)
            || memory.word(copy[word]) != Some(meta[0])
        {
            return true;
        }
        copy[word] = meta.as_ptr() as usize;
        // SAFETY: this is `bool TensorImpl::requires_grad() const`, which reads two fields of the autograd data.
        // The copy of that begins with the virtual table that gave its class.
        unsafe { std::mem::transmute::<usize, extern "C" fn(*const usize) -> bool>(real)(copy.as_ptr()) }
    }

    pub fn python_storage(&mut self, memory: &mut Memory, python: usize, links: &mut Vec<Link>) {
        for word in memory.words(python + 2 * WORD, 2) {
            if self.classes.of(memory, word) == Some(Class::Storage) {
                return self.storage(memory, word, links);
            }
        }
    }

    fn storage(&mut self, memory: &mut Memory, storage: usize, links: &mut Vec<Link>) {
        links.extend(memory.field(storage, 2).map(Link::Data));
        links.extend(self.has_heap.then_some(Link::Heap(storage)));
    }

    pub fn tensor(&mut self, memory: &mut Memory, tensor: usize, links: &mut Vec<Link>) {
        for word in TENSOR_PARTS {
            let Some(part) = memory.field(tensor, word) else { return };
            match self.classes.of(memory, part) {
                Some(Class::Storage) => self.storage(memory, part, links),
                Some(class @ (Class::AutogradMeta | Class::ViewMeta)) => {
                    self.autograd(memory, part, class, links)
                }
                _ => {}
            }
        }
        if self.classes.of(memory, tensor) == Some(Class::CompoundTensor) {
            let words = self.classes.words_in(memory, tensor, SMALLEST_TENSOR).unwrap_or(0);
            let own = memory.words(tensor, words).into_iter().skip(SMALLEST_TENSOR / WORD);
            links.extend(own.filter(|&word| self.is_tensor(memory, word)).map(Link::Part));
        }
        links.extend(self.has_heap.then_some(Link::Heap(tensor)));
    }

    fn autograd(&mut self, memory: &mut Memory, meta: usize, class: Class, links: &mut Vec<Link>) {
        let words = memory.words(meta, if class == Class::ViewMeta { VIEW_META_WORDS } else { 7 });
        let is_gradient = |&at: &usize| {
            let class = words.get(at).and_then(|&word| self.classes.of(memory, word));
            matches!(class, Some(Class::Tensor | Class::CompoundTensor | Class::UndefinedTensor))
        };
        let Some(at) = GRADIENT_WORDS.into_iter().find(is_gradient) else { return };
        let rest = &words[at + 1..];
        links.extend(self.is_tensor(memory, words[at]).then_some(Link::Gradient(words[at])));
        links.extend(rest.first().filter(|&&node| self.is_node(memory, node)).map(|&node| Link::Graph(node)));
        if class == Class::ViewMeta {
            links.extend(
                rest.iter().find(|&&word| self.is_tensor(memory, word)).map(|&base| Link::Base(base)),
            );
        }
        links.extend(self.has_heap.then_some(Link::Heap(meta)));
    }

    pub fn node(&mut self, memory: &mut Memory, node: usize, links: &mut Vec<Link>) {
        let (Some(common), Some(Class::Node(class))) = (self.node_words, self.classes.of(memory, node))
        else {
            return;
        };
        let size = self.classes.words_in(memory, node, common * WORD).unwrap_or(common);
        let words = memory.words(node, size);
        let (Some(vectors), Some(own)) = (words.get(NODE_VECTORS), words.get(common..)) else { return };
        for word in self.vectors(memory, vectors).into_iter().flatten() {
            match self.classes.of(memory, word) {
                Some(Class::Node(_)) => links.push(Link::Next(word)),
                Some(Class::NodeHook) => links.extend(memory.field(word, 1).map(Link::Hook)),
                _ => {}
            }
        }
        match class {
            NodeClass::AccumulateGrad => {
                links.extend(
                    own.first().filter(|&&word| self.is_tensor(memory, word)).map(|&word| Link::Leaf(word)),
                );
            }
            NodeClass::CopySlices => {
                let inner = own.iter().rev().take(2).find(|&&word| self.is_node(memory, word));
                links.extend(inner.map(|&word| Link::Next(word)));
            }
            NodeClass::Python => links
                .extend(words[..NODE_VECTORS.end].iter().chain(own).map(|&word| Link::Context(word & !1))),
            NodeClass::Plain => self.saved(memory, own, links),
        }
        if self.has_heap {
            // `make_shared` puts its counts before the node.
            let pieces = words[..NODE_VECTORS.end].iter().chain(own).copied().chain([node, node - 2 * WORD]);
            links.extend(pieces.filter(|&word| is_pointer(word)).map(Link::Heap));
        }
    }

    /// Finds the `SavedVariable`s among an object's words, and in the vectors among them.
    pub fn saved(&mut self, memory: &mut Memory, words: &[usize], links: &mut Vec<Link>) {
        if self.node_words.is_none() {
            return;
        }
        let vectors = self.vectors(memory, words);
        for words in vectors.iter().map(Vec::as_slice).chain([words]) {
            for pair in words.windows(2) {
                // Its tensor is followed by a forward-mode gradient, which is all but always null.
                if pair[1] == 0 && self.is_tensor(memory, pair[0]) {
                    links.push(Link::Saved(pair[0]));
                } else if self.classes.of(memory, pair[0]) == Some(Class::SavedTensorHooks) {
                    links.extend(packed(memory, pair[0]).into_iter().map(Link::Packed));
                }
            }
        }
    }

    /// The contents of each `std::vector` among `words`: three addresses, of its start, its end and its capacity's.
    fn vectors(&mut self, memory: &mut Memory, mut words: &[usize]) -> Vec<Vec<usize>> {
        let mut contents = Vec::new();
        while let &[start, end, limit, ..] = words {
            let is_vector = [start, end, limit].into_iter().all(is_pointer)
                && (start..=limit).contains(&end)
                && limit - start <= LONGEST_VECTOR
                && (start == end
                    || limit - start <= 4 * (end - start) + 256 && self.classes.of(memory, start).is_none());
            if is_vector {
                contents.push(memory.words(start, (end - start) / WORD));
            }
            words = &words[if is_vector { 3 } else { 1 }..];
        }
        contents
    }
}

/// By the number of a `ScalarType`.
fn element_bytes(data_type: usize) -> u64 {
    match data_type as u16 {
        2 | 5 | 15 | 22 | 27 => 2,
        3 | 6 | 8 | 14 | 28 => 4,
        4 | 7 | 9 | 29 => 8,
        10 => 16,
        _ => 1,
    }
}

/// The word of a tensor that points to its Python object, if it has one. That object points back.
pub fn python_slot(memory: &mut Memory, tensor: usize) -> Option<usize> {
    let objects = Reader::python_slots(memory, tensor);
    let at =
        objects.iter().position(|&python| memory.words(python.wrapping_add(2 * WORD), 2).contains(&tensor));
    Some(PYTHON_SLOTS[at?])
}

/// The bytes of a tensor's elements. `word` reads its words, of which `slot` points to its Python object.
pub fn shown_bytes(word: impl Fn(usize) -> usize, slot: usize) -> u64 {
    (word(slot + SLOT_TO_COUNT) as u64).saturating_mul(element_bytes(word(slot + SLOT_TO_COUNT + 1)))
}

/// What a saved-tensor hook has packed, and the two hooks. They are bare pointers, or in later releases optional
/// `SafePyObject`s: a pointer, its interpreter and a flag.
fn packed(memory: &mut Memory, hooks: usize) -> Vec<usize> {
    let words = memory.words(hooks + WORD, 9);
    let is_optional = words.len() == 9 && words[1] == words[4] && words[2] as u8 == 1;
    words.into_iter().step_by(if is_optional { 3 } else { 1 }).take(3).rev().collect()
}
