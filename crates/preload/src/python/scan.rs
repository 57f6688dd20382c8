//! Picks out the few objects that lead to memory, so that the walk need not visit the whole heap in Python.
//!
//! It follows references as the cycle collector does, changing nothing, and no other Python thread runs
//! meanwhile. Like the collector it tells garbage by the references that the heap does not account for.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::api::Raw;
use super::budget;
use super::object::Python;

const MOST_OBJECTS: usize = 2_000_000;
const MOST_REFERENCES: usize = 16_000_000;
/// So that one huge collection cannot use up the cap before the user's other names are reached.
const MOST_NEW_FROM_ONE: usize = MOST_OBJECTS / 4;
const PART_OF_TIME_CAP: f64 = 0.5;

const HAVE_GC: u64 = 1 << 14;
const TP_IS_GC: c_int = 61;
const TP_TRAVERSE: c_int = 71;
const TUPLE_SUBCLASS: u64 = 1 << 26;

/// As in `_walk/heap.py`.
#[derive(Clone, Copy)]
enum State {
    Reachable,
    HeldFromOutside,
    Unreachable,
    Namespace,
}

pub struct Starts<'a> {
    /// Namespaces. No path passes through one, and a scan without `tracked` starts only from the near ones.
    pub near: &'a [Raw],
    pub far: &'a [Raw],
    /// All that the collector tracks, for a scan of the whole heap.
    pub tracked: Option<&'a [Raw]>,
}

pub struct Found {
    pub objects: Vec<Raw>,
    pub states: Vec<u8>,
    pub partial: Option<String>,
}

type Visit = unsafe extern "C" fn(Raw, *mut c_void) -> c_int;
type Traverse = unsafe extern "C" fn(Raw, Visit, *mut c_void) -> c_int;

#[derive(Clone, Copy)]
struct Class {
    traverse: Option<Traverse>,
    /// Only some of its instances may be traversed.
    is_mixed: bool,
    is_tuple: bool,
    is_target: bool,
}

/// For each object, a list of others, by number.
#[derive(Default)]
struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Lists {
    fn of(&self, object: usize) -> &[u32] {
        &self.items[self.starts[object] as usize..self.starts[object + 1] as usize]
    }

    fn len(&self) -> usize {
        self.starts.len() - 1
    }

    fn reversed(&self) -> Self {
        let mut starts = vec![0; self.starts.len()];
        self.items.iter().for_each(|&item| starts[item as usize] += 1);
        (1..starts.len()).for_each(|object| starts[object] += starts[object - 1]);
        let mut items = vec![0; self.items.len()];
        for object in 0..self.len() {
            for &item in self.of(object) {
                starts[item as usize] -= 1;
                items[starts[item as usize] as usize] = object as u32;
            }
        }
        Self { starts, items }
    }

    /// Marks all that `pending` leads to. It marks, but does not go on from, the first `barriers` objects.
    fn spread(&self, mut pending: Vec<u32>, barriers: usize) -> Vec<bool> {
        let mut marked = vec![false; self.len()];
        pending.iter().for_each(|&object| marked[object as usize] = true);
        while let Some(object) = pending.pop() {
            for &next in self.of(object as usize) {
                if !std::mem::replace(&mut marked[next as usize], true) && next as usize >= barriers {
                    pending.push(next);
                }
            }
        }
        marked
    }
}

struct Graph<'a> {
    python: Python,
    types: FxHashSet<Raw>,
    blocks: &'a FxHashSet<usize>,
    classes: FxHashMap<Raw, Class>,
    numbers: FxHashMap<Raw, u32>,
    objects: Vec<Raw>,
    targets: Vec<u32>,
    referents: Lists,
    /// Ordinary objects are numbered only below this.
    room: usize,
    /// Objects whose referents are not looked at.
    skipped: Range<usize>,
    partial: Option<String>,
}

impl Graph<'_> {
    /// What is known of the object's class, with no `traverse` if this object must not be traversed.
    fn class(&mut self, object: Raw) -> Class {
        let api = self.python.0;
        // SAFETY: the object is live, and so its class is. The slot's type is `traverseproc`.
        unsafe {
            let kind = (*object).class;
            let class = *self.classes.entry(kind).or_insert_with(|| {
                let flags = (api.PyType_GetFlags)(kind);
                let traverse = std::mem::transmute::<*mut c_void, Option<Traverse>>((api.PyType_GetSlot)(
                    kind,
                    TP_TRAVERSE,
                ));
                Class {
                    traverse: traverse.filter(|_| flags & HAVE_GC != 0),
                    is_mixed: !(api.PyType_GetSlot)(kind, TP_IS_GC).is_null(),
                    is_tuple: flags & TUPLE_SUBCLASS != 0,
                    is_target: self.types.contains(&kind),
                }
            });
            let is_opaque = class.is_mixed && (api.PyObject_IS_GC)(object) == 0;
            Class { traverse: class.traverse.filter(|_| !is_opaque), ..class }
        }
    }

    fn number(&mut self, object: Raw) -> Option<u32> {
        let class = self.class(object);
        let is_target = class.is_target
            || class.traverse.is_none()
                && !self.blocks.is_empty()
                && self.blocks.contains(&(object as usize));
        if class.traverse.is_none() && !is_target {
            return None;
        }
        if let Some(&number) = self.numbers.get(&object) {
            return Some(number);
        }
        let number = self.objects.len();
        if number >= if is_target { MOST_OBJECTS * 2 } else { self.room } {
            self.partial.get_or_insert_with(too_many_objects);
            return None;
        }
        self.numbers.insert(object, number as u32);
        self.objects.push(object);
        self.targets.extend(is_target.then_some(number as u32));
        Some(number as u32)
    }

    fn number_all(&mut self, objects: &[Raw]) {
        for &object in objects {
            self.number(object);
        }
    }

    /// Lists the referents of each object that has a number but no list, numbering them in turn.
    fn explore(&mut self) {
        unsafe extern "C" fn visit(referent: Raw, graph: *mut c_void) -> c_int {
            // SAFETY: `explore` passes its graph, and does not use it during the call.
            let graph = unsafe { &mut *graph.cast::<Graph>() };
            if !referent.is_null()
                && let Some(number) = graph.number(referent)
            {
                graph.referents.items.push(number);
            }
            c_int::from(graph.referents.items.len() >= MOST_REFERENCES)
        }
        let mut stopped = false;
        while let Some(&object) = self.objects.get(self.referents.len()) {
            if !stopped
                && self.referents.len() % 65_536 == 65_535
                && let Some(cap) = budget::overtime(PART_OF_TIME_CAP)
            {
                self.partial.get_or_insert(cap);
                stopped = true;
            }
            self.room = MOST_OBJECTS.min(self.objects.len() + MOST_NEW_FROM_ONE);
            if !stopped
                && !self.skipped.contains(&self.referents.len())
                && let Some(traverse) = self.class(object).traverse
            {
                // SAFETY: this is how the collector calls it.
                if unsafe { traverse(object, visit, (&raw mut *self).cast()) } != 0 {
                    self.partial.get_or_insert_with(too_many_objects);
                    stopped = true;
                }
            }
            self.referents.starts.push(self.referents.items.len() as u32);
        }
        self.room = MOST_OBJECTS;
    }
}

fn too_many_objects() -> String {
    format!(
        "the heap is past the cap of {} million objects, {} million references, or {} thousand objects in one collection",
        MOST_OBJECTS / 1_000_000,
        MOST_REFERENCES / 1_000_000,
        MOST_NEW_FROM_ONE / 1_000
    )
}

/// # Safety
/// Every pointer is a live object, and `types` are classes.
pub unsafe fn scan(python: Python, starts: Starts, types: &[Raw], blocks: &FxHashSet<usize>) -> Found {
    let expected = starts.tracked.map_or(0, |all| (all.len() + all.len() / 4).min(MOST_OBJECTS));
    let mut graph = Graph {
        python,
        types: types.iter().copied().collect(),
        blocks,
        classes: FxHashMap::default(),
        numbers: FxHashMap::with_capacity_and_hasher(expected, Default::default()),
        objects: Vec::with_capacity(expected),
        targets: Vec::new(),
        referents: Lists { starts: vec![0], items: Vec::new() },
        room: MOST_OBJECTS,
        skipped: 0..0,
        partial: None,
    };
    // The names come first, so that a heap past the cap loses what is furthest from them.
    graph.number_all(starts.near);
    let near = graph.objects.len();
    graph.number_all(starts.far);
    let barriers = graph.objects.len();
    if starts.tracked.is_none() {
        graph.skipped = near..barriers;
    }
    graph.explore();
    if let Some(tracked) = starts.tracked.filter(|_| graph.partial.is_none()) {
        graph.number_all(tracked);
        graph.explore();
    }
    let has_every_reference = starts.tracked.is_some() && graph.partial.is_none();

    let referrers = graph.referents.reversed();
    // SAFETY: the object is live.
    let is_held =
        |number: usize| unsafe { (*graph.objects[number]).references as usize > referrers.of(number).len() };
    let held = (0..graph.objects.len()).filter(|&number| number < barriers || is_held(number));
    let reachable = graph.referents.spread(held.map(|number| number as u32).collect(), 0);
    let leads_to_memory = referrers.spread(graph.targets.clone(), barriers);

    let (mut objects, mut states) = (Vec::new(), Vec::new());
    for number in (0..graph.objects.len()).filter(|&number| leads_to_memory[number]) {
        let object = graph.objects[number];
        // SAFETY: the object is live, and its class was noted when it was numbered.
        let class = unsafe { graph.classes[&(*object).class] };
        let state = match number {
            _ if number < barriers => State::Namespace,
            // Another thread may still be filling this tuple, and cannot resize it while we refer to it.
            _ if class.is_tuple && referrers.of(number).is_empty() => continue,
            // References that were not counted would look like native code's.
            _ if !has_every_reference => State::Reachable,
            _ if !reachable[number] => State::Unreachable,
            _ if is_held(number) => State::HeldFromOutside,
            _ => State::Reachable,
        };
        objects.push(object);
        states.push(state as u8);
    }
    Found { objects, states, partial: graph.partial }
}
