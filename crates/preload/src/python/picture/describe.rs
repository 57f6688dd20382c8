//! Copies into the picture each object that leads to a block, nearest to the roots first.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use vramtrace_capture::Root;
use vramtrace_holders::{self as holders, LabelId, Name, Picture, Rank, RootReference, Vertex};

use super::Reader;
use super::classes::{self, Kind};
use super::heap::{HAS_VERTEX, Heap};
use super::labels::{Labels, Plain, shortened};
use super::object::{Object, api};
use super::torch::Torch;

/// What has a vertex, and waits for its references.
pub enum Pending {
    Python(Object),
    /// C++ objects that have no Python side.
    Tensor(usize),
    Node(usize),
    /// One of the interpreter's tables, which is the next in `tables`.
    Table,
}

pub struct Describer<'a> {
    pub reader: &'a mut Reader,
    pub heap: Heap<'a>,
    pub picture: Picture,
    pub labels: Labels,
    pub torch: Torch,
    /// The keys that the instances of a class share.
    pub shared_keys: FxHashMap<Object, std::rc::Rc<[Option<Object>]>>,
    /// A list to use again for the next object.
    pub spare: Vec<(Object, bool)>,
    pending: VecDeque<Pending>,
    tables: VecDeque<Vec<usize>>,
    /// By class, or for a function by its code.
    names: FxHashMap<Object, u32>,
}

impl<'a> Describer<'a> {
    pub fn new(reader: &'a mut Reader, heap: Heap<'a>, picture: Picture, torch: Torch) -> Self {
        let (pending, tables, names, shared_keys, spare) = Default::default();
        Self {
            reader,
            heap,
            picture,
            labels: Labels::new(),
            torch,
            shared_keys,
            spare,
            pending,
            tables,
            names,
        }
    }

    /// `None` unless the object at this address leads to a block. Any address may be given.
    pub fn vertex(&mut self, address: usize) -> Option<Vertex> {
        let (object, number) = self.heap.leading(address)?;
        if self.heap.vertex(number).is_none() {
            let kind = self.reader.classes.kind(object);
            let described = holders::Object {
                kind: if kind == Kind::Tensor { holders::Kind::Tensor } else { holders::Kind::Collected },
                is_held_from_outside: self.heap.is_held_from_outside(object, number),
                name: self.name(object, kind),
            };
            self.heap.words[number] = self.picture.add(described);
            self.heap.flags[number] |= HAS_VERTEX;
            self.pending.push_back(Pending::Python(object));
        }
        self.heap.vertex(number)
    }

    fn name(&mut self, object: Object, kind: Kind) -> u32 {
        // SAFETY: it is a function, which keeps its code alive.
        let code = (kind == Kind::Function)
            .then(|| unsafe { Object::at((api().PyFunction_GetCode)(object.raw())) })
            .flatten();
        *self.names.entry(code.unwrap_or(object.class())).or_insert_with(|| {
            let class = self.reader.classes.name(object);
            let is_plumbing = matches!(
                kind,
                Kind::Dict | Kind::Tuple | Kind::Collection | Kind::Wrapper | Kind::Frame | Kind::Traceback
            ) && self.reader.classes.of(object).is_exact;
            let lineage =
                if kind == Kind::Class { Vec::new() } else { lineage(self.reader, &self.heap, object) };
            self.picture.lineages.insert(self.picture.names.len() as u32, lineage);
            self.picture.names.push(match code {
                Some(code) => Name::Function(self.reader.code(code).function.clone()),
                None if is_plumbing || ["method", "OrderedDict"].contains(&class.as_str()) => {
                    Name::Plumbing(class)
                }
                None => Name::Instance(class),
            });
            self.picture.names.len() as u32 - 1
        })
    }

    pub fn add_native(&mut self, pending: Pending) -> Vertex {
        self.pending.push_back(pending);
        self.picture.add(holders::Object {
            kind: holders::Kind::Native,
            is_held_from_outside: false,
            name: 0,
        })
    }

    /// A collection of the objects at some addresses.
    pub fn table(&mut self, addresses: Vec<usize>) -> Vertex {
        self.tables.push_back(addresses);
        self.add_native(Pending::Table)
    }

    pub fn root(
        &mut self,
        address: usize,
        rank: Rank,
        cost: u32,
        root: impl FnOnce(&mut Reader, Object) -> Root,
    ) {
        if let Some((to, (object, _))) = self.vertex(address).zip(self.heap.leading(address)) {
            self.picture.roots.push(RootReference { root: root(self.reader, object), rank, cost, to });
        }
    }

    /// Adds a reference from the object that is being described, if the other leads to a block.
    pub fn link(&mut self, address: usize, label: LabelId) -> Option<Vertex> {
        self.vertex(address).inspect(|&to| self.picture.link(to, label))
    }

    /// Describes all that has a vertex, and all that it leads to.
    pub fn drain(&mut self) {
        while let Some(pending) = self.pending.pop_front() {
            match pending {
                Pending::Python(object) => self.python(object),
                Pending::Tensor(tensor) => self.tensor(tensor, None),
                Pending::Node(node) => self.node(node),
                Pending::Table => {
                    for address in self.tables.pop_front().unwrap_or_default() {
                        self.link(address, Plain::Item as LabelId);
                    }
                }
            }
            self.picture.end_references();
        }
    }

    /// Describes what no root leads to. Returns whether something that the picture cannot see holds any of it.
    pub fn add_unreached(&mut self) -> bool {
        let mut left = self.heap.undescribed();
        // An object's description covers its own dictionary and tuples, so those come last.
        left.sort_by_cached_key(|&object| {
            let class = self.reader.classes.of(object);
            matches!(class.kind, Kind::Dict | Kind::Tuple).then_some(class.is_exact)
        });
        let mut is_held = false;
        for object in left {
            if let Some((_, number)) =
                self.heap.leading(object.address()).filter(|_| !self.heap.has(object, super::heap::ABSORBED))
            {
                is_held |= self.heap.is_held_from_outside(object, number);
                self.vertex(object.address());
                self.drain();
            }
        }
        is_held
    }
}

/// An object's class and those of its bases that are written in Python, as `package.Class`.
fn lineage(reader: &mut Reader, heap: &Heap, object: Object) -> Vec<String> {
    let is_python = |class: &Object| !classes::is_native(*class) && heap.number(class.address()).is_some();
    let described = classes::ancestry(object.class()).filter(is_python).filter_map(|class| {
        let mut module = None;
        Heap::referents(reader, class, |_, members| module = module.or_else(|| members.get(c"__module__")));
        let module = shortened(module.filter(|module| module.is_string())?.text());
        Some(format!("{}.{}", module.split('.').next()?, shortened(reader.classes.own_name(class))))
    });
    described.collect()
}
