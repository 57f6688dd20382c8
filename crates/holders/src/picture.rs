//! A heap as plain data.

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_capture::{Block, OriginId, Role, Root, Step};

/// An object's number. The blocks come first.
pub type Vertex = u32;
pub type LabelId = u32;
/// An index into the references between objects, or past their end into the roots.
pub(crate) type Reference = u32;
pub(crate) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An object that the cycle collector knows.
    Collected,
    Tensor,
    /// A block, or an object that only native code knows.
    Native,
}

#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub kind: Kind,
    /// Its reference count is more than the collector can account for.
    pub is_held_from_outside: bool,
    /// An index into the picture's names.
    pub name: u32,
}

/// What an object is called when a path begins at it. The order is that of preference.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Name {
    Instance(String),
    Function(String),
    /// A list, a cell or the like, whose class says little.
    Plumbing(String),
}

impl Name {
    pub(crate) fn word(&self) -> &str {
        let (Self::Instance(word) | Self::Function(word) | Self::Plumbing(word)) = self;
        word
    }
}

/// What a reference from a model is to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Member {
    Submodule,
    Parameter,
    Buffer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    /// `None` for a reference that paths leave out, such as that of a cell.
    pub step: Option<Step>,
    /// The search prefers the path that costs least.
    pub cost: u8,
    pub member: Option<Member>,
    /// Tells apart the attributes of one name in different classes. Only a path that meets the same one twice loops.
    pub owner: usize,
    /// The cycle collector cannot see this reference.
    pub is_hidden: bool,
}

/// How good a root is. A block goes to a root of the earliest stage that leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// The user's globals and variables.
    User,
    /// A library's globals, and the interpreter's own tables.
    Library,
    /// A variable of a library's function.
    LibraryFrame,
    /// A value on a frame's stack.
    Unnamed,
    /// An object that only native code refers to.
    Native,
    /// A cycle that nothing refers to, or a tensor that only native code does.
    Unreachable,
}

impl Rank {
    pub(crate) const STAGES: u8 = 5;

    /// Only holders of stage 0 last, so only they count as second holders.
    pub(crate) fn stage(self) -> u8 {
        (self as u8).saturating_sub(1)
    }
}

#[derive(Clone, Debug)]
pub struct RootReference {
    pub root: Root,
    pub rank: Rank,
    pub cost: u32,
    pub to: Vertex,
}

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub to: Vertex,
    pub label: LabelId,
}

/// Add objects in any order, and give their references in the order of their numbers.
#[derive(Default)]
pub struct Picture {
    /// Oldest first. One whose size is 0 is left out of the answer.
    pub blocks: Vec<Block>,
    pub labels: Vec<Label>,
    pub names: Vec<Name>,
    /// By name: a class that is written in Python and its bases, as `package.Class`.
    pub lineages: FxHashMap<u32, Vec<String>>,
    pub roots: Vec<RootReference>,
    /// What some tensors are for, and the parameter that each belongs to. The first entry for a block counts.
    pub roles: Vec<(Vertex, Role, Option<Vertex>)>,
    /// The bytes that a tensor shows, where that is less than its block.
    pub shown: FxHashMap<Vertex, u64>,
    /// The tensors that have one element.
    pub scalars: FxHashSet<Vertex>,
    /// The tensors that have an autograd graph.
    pub graphs: FxHashSet<Vertex>,
    /// The collections that have a bound: how many entries each has, and may have.
    pub bounds: FxHashMap<Vertex, (u64, u64)>,
    /// The origins whose blocks have been replaced by larger ones.
    pub swelling: FxHashSet<OriginId>,
    /// Whether to leave out what an operator has just returned, which is no part of what lasts from step to step.
    pub omits_results: bool,
    pub(crate) objects: Vec<Object>,
    starts: Vec<u32>,
    pub(crate) edges: Vec<Edge>,
}

impl Picture {
    pub fn new(blocks: Vec<Block>) -> Self {
        let block = Object { kind: Kind::Native, is_held_from_outside: false, name: 0 };
        Self {
            objects: vec![block; blocks.len()],
            starts: vec![0; blocks.len() + 1],
            names: vec![Name::Plumbing("object".into())],
            blocks,
            ..Self::default()
        }
    }

    pub fn add(&mut self, object: Object) -> Vertex {
        self.objects.push(object);
        self.objects.len() as Vertex - 1
    }

    /// The first object whose references have not been ended.
    pub fn current(&self) -> Vertex {
        self.starts.len() as Vertex - 1
    }

    /// Adds a reference from the current object.
    pub fn link(&mut self, to: Vertex, label: LabelId) {
        self.edges.push(Edge { to, label });
    }

    /// Moves on to the next object.
    pub fn end_references(&mut self) {
        self.starts.push(self.edges.len() as u32);
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn references(&self, from: Vertex) -> std::ops::Range<Reference> {
        self.starts[from as usize]..self.starts[from as usize + 1]
    }

    pub(crate) fn edges_of(&self, from: Vertex) -> &[Edge] {
        let range = self.references(from);
        &self.edges[range.start as usize..range.end as usize]
    }

    pub(crate) fn label(&self, edge: &Edge) -> &Label {
        &self.labels[edge.label as usize]
    }

    pub(crate) fn object(&self, vertex: Vertex) -> Object {
        self.objects[vertex as usize]
    }

    pub(crate) fn name(&self, vertex: Vertex) -> &Name {
        &self.names[self.object(vertex).name as usize]
    }

    pub(crate) fn root(&self, reference: Reference) -> Option<&RootReference> {
        self.roots.get((reference as usize).checked_sub(self.edges.len())?)
    }

    pub(crate) fn target(&self, reference: Reference) -> Vertex {
        self.root(reference).map_or_else(|| self.edges[reference as usize].to, |root| root.to)
    }

    /// Whether a reference is one of a collection's entries.
    pub(crate) fn is_entry(&self, reference: Reference) -> bool {
        let step = self.edges.get(reference as usize).and_then(|edge| self.label(edge).step.as_ref());
        step.is_some_and(Step::is_entry)
    }
}
