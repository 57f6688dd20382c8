//! Picks out the objects that lead to a block, so that only those need be described.
//!
//! This is the part of a picture that meets every object. It keeps five bytes for each, and eight for each reference
//! to an object after its first.

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_holders::Vertex;

use super::Reader;
use super::arrays::{self, Array};
use super::classes::Kind;
use super::object::{Object, api};
use super::tracked::Tracked;

const NONE: u32 = u32::MAX;
/// Marks a list of referrers that is an index into `links`, and not a single referrer.
const LINK: u32 = 1 << 31;
/// An untracked container with no more entries than this is looked into before it is given a number.
const SMALL: usize = 16;

/// It is a tensor or the like, or is itself a block.
pub const TARGET: u8 = 1;
pub const LEADS: u8 = 2;
/// A namespace or a running frame. Paths begin at it and never pass through it.
pub const BARRIER: u8 = 4;
/// A running frame, whose references are all read as roots.
pub const UNREAD: u8 = 8;
/// Another object's description covers it.
pub const ABSORBED: u8 = 16;
pub const HAS_VERTEX: u8 = 32;

pub struct Heap<'a> {
    pub tracked: &'a Tracked,
    /// The objects that the collector does not track but that may lead to a block. Their numbers follow the others'.
    extras: Vec<Object>,
    extra_numbers: FxHashMap<usize, u32>,
    /// Whether to look into untracked tuples and dictionaries. They hold no tensor, but may hold an array.
    is_deep: bool,
    pub flags: Vec<u8>,
    /// For each object: first its referrers, then their count, and at last its vertex.
    pub words: Vec<u32>,
    /// A referrer, and the rest of the list.
    links: Vec<(u32, u32)>,
    targets: Vec<u32>,
    pub codes: FxHashSet<Object>,
    pub contexts: Vec<Object>,
}

impl<'a> Heap<'a> {
    pub fn new(tracked: &'a Tracked, is_deep: bool) -> Self {
        let count = tracked.len() as usize;
        Self {
            tracked,
            extras: Vec::new(),
            extra_numbers: FxHashMap::default(),
            is_deep,
            flags: vec![0; count],
            words: vec![NONE; count],
            links: Vec::new(),
            targets: Vec::new(),
            codes: FxHashSet::default(),
            contexts: Vec::new(),
        }
    }

    /// Any address may be given.
    #[inline]
    pub fn number(&self, address: usize) -> Option<u32> {
        self.tracked.number(address).or_else(|| self.extra_numbers.get(&address).copied())
    }

    /// The object at an address, with its number, if it leads to a block. Any address may be given.
    #[inline]
    pub fn leading(&self, address: usize) -> Option<(Object, usize)> {
        let number = self
            .number(address)
            .filter(|&number| self.flags[number as usize] & (LEADS | BARRIER) == LEADS)?;
        // SAFETY: only live objects have numbers.
        Some((unsafe { Object::at(address as _) }?, number as usize))
    }

    pub fn has(&self, object: Object, flag: u8) -> bool {
        self.number(object.address()).is_some_and(|number| self.flags[number as usize] & flag != 0)
    }

    pub fn mark(&mut self, address: usize, flags: u8) {
        if let Some(number) = self.number(address) {
            self.flags[number as usize] |= flags;
        }
    }

    /// Whether something that the picture cannot see refers to an object that leads to a block, and has no vertex yet.
    pub fn is_held_from_outside(&self, object: Object, number: usize) -> bool {
        self.flags[number] & HAS_VERTEX == 0 && object.references() > self.words[number]
    }

    pub fn vertex(&self, number: usize) -> Option<Vertex> {
        (self.flags[number] & HAS_VERTEX != 0).then(|| self.words[number])
    }

    /// Those that lead to a block and that nothing has described.
    pub fn undescribed(&self) -> Vec<Object> {
        let all = self.tracked.objects().chain(self.extras.iter().copied()).zip(&self.flags);
        all.filter(|(_, flags)| *flags & (LEADS | BARRIER | ABSORBED | HAS_VERTEX) == LEADS)
            .map(|(object, _)| object)
            .collect()
    }

    /// Gives an object a number if it has one or is worth one.
    #[inline]
    pub fn admit(&mut self, reader: &mut Reader, object: Object) -> Option<u32> {
        self.tracked
            .number(object.address())
            .or_else(|| self.may_lead(reader, object, 2).then(|| self.add_extra(object)))
    }

    #[inline(never)]
    fn add_extra(&mut self, object: Object) -> u32 {
        *self.extra_numbers.entry(object.address()).or_insert_with(|| {
            self.extras.push(object);
            self.flags.push(0);
            self.words.push(NONE);
            self.flags.len() as u32 - 1
        })
    }

    /// Of an object that is not in the collector's lists.
    #[inline]
    fn may_lead(&self, reader: &mut Reader, object: Object, depth: u8) -> bool {
        let class = reader.classes.of(object);
        match class.kind {
            Kind::Text | Kind::ByteArray => reader.has_heap && reader.own_block(object, class.kind).is_some(),
            Kind::Tuple | Kind::Dict if class.is_exact => {
                self.is_deep && self.may_contain(reader, object, depth)
            }
            Kind::Array => {
                let array = Array::of(object);
                array.has_objects
                    || reader.has_heap && (array.base != 0 || reader.blocks.contains_key(&array.data))
            }
            Kind::Storage => true,
            // A collection that is running its finalisers has some objects in lists of its own.
            // SAFETY: the object is live.
            _ => class.traverse.is_some() && unsafe { (api().PyObject_GC_IsTracked)(object.raw()) } != 0,
        }
    }

    #[inline(never)]
    fn may_contain(&self, reader: &mut Reader, container: Object, depth: u8) -> bool {
        let mut found = depth == 0 || container.len() > SMALL;
        if let Some(traverse) = reader.classes.of(container).traverse.filter(|_| !found) {
            // SAFETY: it is a plain tuple or dictionary.
            unsafe {
                container.traverse(traverse, |entry| found = found || self.may_lead(reader, entry, depth - 1))
            };
        }
        found
    }

    /// Visits what the cycle collector would, of an object that has a number.
    #[inline]
    pub fn referents(reader: &mut Reader, object: Object, mut visit: impl FnMut(&mut Reader, Object)) {
        let class = reader.classes.of(object);
        // SAFETY: the object is live. It is traversed only if it is tracked, or a plain tuple or dictionary. One with
        // no references is being destroyed by a thread that has let go of the GIL.
        unsafe {
            let is_whole = || {
                !matches!(class.kind, Kind::Array | Kind::Storage | Kind::Text | Kind::ByteArray)
                    || (api().PyObject_GC_IsTracked)(object.raw()) != 0
            };
            if let Some(traverse) = class.traverse.filter(|_| object.references() != 0 && is_whole()) {
                object.traverse(traverse, |referent| visit(reader, referent));
            }
        }
    }

    /// Marks all that leads to a block. Barriers must have been marked.
    pub fn explore(&mut self, reader: &mut Reader) {
        for (number, object) in (0..).zip(self.tracked.objects()) {
            self.read(reader, object, number);
        }
        let mut next = 0;
        while let Some(&object) = self.extras.get(next) {
            self.read(reader, object, self.tracked.len() + next as u32);
            next += 1;
        }

        let (mut pending, links) = (std::mem::take(&mut self.targets), std::mem::take(&mut self.links));
        while let Some(number) = pending.pop() {
            let (mut list, mut count) = (self.words[number as usize], 0);
            while list != NONE {
                let (from, rest) =
                    if list & LINK == 0 { (list, NONE) } else { links[(list & !LINK) as usize] };
                if self.flags[from as usize] & LEADS == 0 {
                    self.flags[from as usize] |= LEADS;
                    pending.push(from);
                }
                (list, count) = (rest, count + 1);
            }
            self.words[number as usize] = count;
        }
    }

    #[inline]
    fn read(&mut self, reader: &mut Reader, object: Object, number: u32) {
        if self.flags[number as usize] & UNREAD != 0 || object.references() == 0 {
            return;
        }
        Self::referents(reader, object, |reader, referent| {
            if let Some(to) = self.admit(reader, referent) {
                self.refer(number, to);
            }
        });
        let is_target = match reader.classes.kind(object) {
            Kind::Tensor | Kind::Storage | Kind::FunctionContext | Kind::Node => true,
            kind @ (Kind::Text | Kind::ByteArray) => reader.own_block(object, kind).is_some(),
            Kind::Array => self.read_array(reader, object, number),
            Kind::Function => {
                // SAFETY: it is a function, which keeps its code alive.
                self.codes.extend(unsafe { Object::at((api().PyFunction_GetCode)(object.raw())) });
                false
            }
            Kind::Context => {
                self.contexts.push(object);
                false
            }
            _ => false,
        };
        if is_target {
            self.flags[number as usize] |= TARGET | LEADS;
            self.targets.push(number);
        }
    }

    /// Returns whether the array's data is a block.
    fn read_array(&mut self, reader: &mut Reader, object: Object, number: u32) -> bool {
        let array = Array::of(object);
        let base = Object::checked(&mut reader.memory, array.base).and_then(|base| self.admit(reader, base));
        base.into_iter().for_each(|base| self.refer(number, base));
        for index in 0..array.own_objects(&mut reader.memory, object) {
            let Some(address) = reader.memory.field(array.data, index) else { break };
            let untracked = self.is_deep && self.tracked.number(address).is_none();
            let checked = untracked.then(|| Object::checked(&mut reader.memory, address)).flatten();
            if let Some(to) = checked.and_then(|element| self.admit(reader, element)).or(self.number(address))
            {
                self.refer(number, to);
            }
        }
        array.base == 0 && reader.blocks.contains_key(&array.data)
    }

    #[inline]
    fn refer(&mut self, from: u32, to: u32) {
        if self.flags[to as usize] & BARRIER != 0 {
            return;
        }
        let list = &mut self.words[to as usize];
        if *list == NONE {
            *list = from;
        } else if self.links.len() < (LINK - 1) as usize {
            self.links.push((from, *list));
            *list = LINK | (self.links.len() - 1) as u32;
        }
    }
}

impl Reader {
    /// The block that a string, `bytes` or `bytearray` is.
    pub fn own_block(&mut self, object: Object, kind: Kind) -> Option<Vertex> {
        if kind == Kind::Text {
            return self.blocks.get(&object.address()).copied();
        }
        // From Python 3.15 the buffer is the inside of a `bytes`.
        let buffer = arrays::buffer_of(&mut self.memory, object);
        [0, arrays::BYTES_HEADER]
            .into_iter()
            .find_map(|header| self.blocks.get(&buffer.wrapping_sub(header)).copied())
    }
}
