//! Tells the class of a C++ object of PyTorch's from its virtual table, by the Itanium C++ ABI.

use rustc_hash::FxHashMap;

use crate::memory::{Memory, WORD};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Tensor,
    /// A sparse tensor, whose parts are tensors too.
    CompoundTensor,
    UndefinedTensor,
    Storage,
    AutogradMeta,
    ViewMeta,
    Node(NodeClass),
    SavedTensorHooks,
    NodeHook,
    /// The list in an `IValue`.
    List,
    /// Any other class with virtual functions.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeClass {
    Plain,
    AccumulateGrad,
    /// An in-place operation on a view, which wraps the operation's own node.
    CopySlices,
    /// A custom Function's.
    Python,
}

/// An object has the class of the first of its ancestors that is here.
const KNOWN: [(&str, Class); 15] = [
    ("N3c106detail8ListImplE", Class::List),
    ("N3c1019UndefinedTensorImplE", Class::UndefinedTensor),
    ("N2at16SparseTensorImplE", Class::CompoundTensor),
    ("N2at19SparseCsrTensorImplE", Class::CompoundTensor),
    ("N3c1010TensorImplE", Class::Tensor),
    ("N3c1011StorageImplE", Class::Storage),
    ("N5torch8autograd22DifferentiableViewMetaE", Class::ViewMeta),
    ("N5torch8autograd12AutogradMetaE", Class::AutogradMeta),
    ("N5torch8autograd14AccumulateGradE", Class::Node(NodeClass::AccumulateGrad)),
    ("N5torch8autograd10CopySlicesE", Class::Node(NodeClass::CopySlices)),
    ("N5torch8autograd6PyNodeE", Class::Node(NodeClass::Python)),
    ("N5torch8autograd4NodeE", Class::Node(NodeClass::Plain)),
    ("N5torch8autograd20PySavedVariableHooksE", Class::SavedTensorHooks),
    ("N5torch8autograd15FunctionPreHookE", Class::NodeHook),
    ("N5torch8autograd16FunctionPostHookE", Class::NodeHook),
];

const DEEPEST_ANCESTRY: usize = 8;
const LONGEST_DESTRUCTOR: usize = 4096;
const LARGEST_OBJECT: usize = 4096;

/// Both tables are by the address of a virtual table.
#[derive(Default)]
pub struct Classes {
    classes: FxHashMap<usize, Option<Class>>,
    sizes: FxHashMap<usize, Option<usize>>,
}

impl Classes {
    /// `None` unless an object with virtual functions is at this address.
    pub fn of(&mut self, memory: &mut Memory, object: usize) -> Option<Class> {
        let table = memory.word(object).filter(|&table| crate::memory::is_pointer(table))?;
        *self.classes.entry(table).or_insert_with(|| class_of(memory, table))
    }

    /// The size in words of an object that has at least `least` bytes, and whose first virtual function is its
    /// destructor.
    pub fn words_in(&mut self, memory: &mut Memory, object: usize, least: usize) -> Option<usize> {
        let table = memory.word(object)?;
        *self.sizes.entry(table).or_insert_with(|| words_by_table(memory, table, least))
    }
}

/// Before a table's functions come an offset, which is 0 for a whole object, and the class's `type_info`.
fn class_of(memory: &mut Memory, table: usize) -> Option<Class> {
    memory.word(table - 2 * WORD).filter(|&offset| offset == 0)?;
    let mut info = memory.word(table - WORD)?;
    let mut name = name_in(memory, info)?;
    for _ in 0..DEEPEST_ANCESTRY {
        if let Some(&(_, class)) = KNOWN.iter().find(|(known, _)| known.as_bytes() == name) {
            return Some(class);
        }
        // The first base class follows the name, or with several bases their count.
        let base = [2, 3].into_iter().find_map(|word| {
            let base = memory.field(info, word)?;
            Some((base, name_in(memory, base)?))
        });
        let Some(base) = base else { break };
        (info, name) = base;
    }
    Some(Class::Other)
}

fn name_in(memory: &mut Memory, info: usize) -> Option<Vec<u8>> {
    let address = memory.field(info, 1)?;
    let name = memory.name(address);
    (name.len() > 1 && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_*.$".contains(&byte)))
        .then_some(name)
}

/// No table gives a class's size, but its deleting destructor passes that to `operator delete`. What the destructor
/// deletes on the way is smaller than `least`.
pub fn words_by_table(memory: &mut Memory, table: usize, least: usize) -> Option<usize> {
    let destructor = memory.field(table, 1)?;
    let code: Vec<u8> =
        (0..LONGEST_DESTRUCTOR).map_while(|at| memory.byte(destructor.wrapping_add(at))).collect();
    let is_size = |size: &usize| (least..=LARGEST_OBJECT).contains(size) && size.is_multiple_of(WORD);
    second_arguments(&code).find(is_size).map(|size| size / WORD)
}

/// The constants of `mov esi, N`.
#[cfg(target_arch = "x86_64")]
fn second_arguments(code: &[u8]) -> impl Iterator<Item = usize> {
    let moves = code.windows(5).filter(|bytes| bytes[0] == 0xbe);
    moves.map(|bytes| u32::from_le_bytes([bytes[1], bytes[2], bytes[3], bytes[4]]) as usize)
}

/// The constants of `mov x1, N` and `mov w1, N`.
#[cfg(target_arch = "aarch64")]
fn second_arguments(code: &[u8]) -> impl Iterator<Item = usize> {
    let instructions = code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
    instructions.filter(|word| word & 0x7fe0_001f == 0x5280_0001).map(|word| (word >> 5 & 0xffff) as usize)
}
