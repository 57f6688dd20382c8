//! The tree of modules: paths, like layers, and each call of a layer.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::window::{BEFORE, Time, Window};
use crate::BudgetRole;
use vramtrace_capture::{Capture, NnModule, OriginId, Parameter};

/// No model is deeper, but a damaged capture may say so.
const MAX_DEPTH: usize = 64;

/// What like layers share: their parent, their class, and the sizes of their own parameters.
type Likeness<'a> = (Option<u32>, &'a str, Vec<u64>);

fn likeness(module: &NnModule) -> Likeness<'_> {
    (module.parent, &module.class, module.parameters.iter().map(|parameter| parameter.elements).collect())
}

pub struct Models<'a> {
    modules: &'a [NnModule],
    /// The modules that have a number for a name, in order.
    numbered: BTreeMap<Likeness<'a>, Vec<u32>>,
    /// The whole models that the window has blocks of.
    roots: FxHashSet<u32>,
    /// There are several, so a path must say which it is in.
    names_roots: bool,
}

/// The time through which one module, or any within it, was running forward.
#[derive(Clone)]
pub struct Call {
    pub module: u32,
    pub span: Range<Time>,
}

/// The path of the module that each origin's blocks were made in. Like layers share an origin, and read `*`.
pub fn modules_by_origin(capture: &Capture) -> FxHashMap<OriginId, String> {
    let (tensors, mut seen) = (&capture.tensors, FxHashMap::<OriginId, (u32, bool)>::default());
    for note in &tensors.notes {
        let Some(module) = tensors.descriptions[note.description as usize].module else { continue };
        let (first, has_others) = seen.entry(note.origin).or_insert((module, false));
        *has_others |= *first != module;
    }
    let models = Models::of(&tensors.modules);
    let path = |(id, has_others)| if has_others { models.folded_path(id) } else { models.path(id) };
    seen.into_iter().map(|(origin, module)| (origin, path(module))).collect()
}

impl<'a> Models<'a> {
    fn of(modules: &'a [NnModule]) -> Self {
        let mut numbered = BTreeMap::<_, Vec<_>>::new();
        for (id, module) in (0..).zip(modules) {
            if module.parent.is_some() && module.name.parse::<u32>().is_ok() {
                numbered.entry(likeness(module)).or_default().push(id);
            }
        }
        Self { modules, numbered, roots: FxHashSet::default(), names_roots: false }
    }

    pub fn new(modules: &'a [NnModule], window: &Window) -> Self {
        let mut models = Self::of(modules);
        let used: FxHashSet<u32> =
            window.live().chain(window.latest()).filter_map(|block| block.module).collect();
        let root = |&id: &u32| models.lineage(id).last();
        let with_children: FxHashSet<_> =
            used.iter().filter(|&&id| models.get(id).parent.is_some()).map(root).collect();
        (models.roots, models.names_roots) =
            (used.iter().filter_map(root).collect(), with_children.len() > 1);
        models
    }

    pub fn get(&self, id: u32) -> &'a NnModule {
        &self.modules[id as usize]
    }

    /// The module, and then those around it.
    pub fn lineage(&self, id: u32) -> impl Iterator<Item = u32> + use<'a> {
        let modules = self.modules;
        std::iter::successors(Some(id), move |&id| modules[id as usize].parent).take(MAX_DEPTH)
    }

    /// The numbered modules that are like it, with itself.
    pub fn siblings(&self, id: u32) -> &[u32] {
        let alike = self.numbered.get(&likeness(self.get(id)));
        alike.filter(|alike| alike.binary_search(&id).is_ok()).map_or(&[], Vec::as_slice)
    }

    /// Each list of two or more like layers in the window's models.
    pub fn lists(&self) -> impl Iterator<Item = &[u32]> {
        self.numbered.values().map(Vec::as_slice).filter(|list| list.len() > 1 && self.is_used(list[0]))
    }

    fn is_used(&self, id: u32) -> bool {
        self.lineage(id).last().is_some_and(|root| self.roots.contains(&root))
    }

    pub fn used(&self) -> impl DoubleEndedIterator<Item = u32> {
        (0..self.modules.len() as u32).filter(|&id| self.is_used(id))
    }

    pub fn path(&self, id: u32) -> String {
        self.spell(id, false)
    }

    /// With `*` for the number of each layer that has like siblings.
    pub fn folded_path(&self, id: u32) -> String {
        self.spell(id, true)
    }

    fn spell(&self, id: u32, folds: bool) -> String {
        let mut names: Vec<&str> = Vec::new();
        for id in self.lineage(id) {
            let module = self.get(id);
            let is_nameless = names.last().is_none_or(|name| *name == "*" || name.parse::<u32>().is_ok());
            match module.parent {
                Some(_) if folds && self.siblings(id).len() > 1 => names.push("*"),
                Some(_) => names.push(&module.name),
                None if self.names_roots || is_nameless => names.push(&module.class),
                None => {}
            }
        }
        names.reverse();
        names.join(".")
    }

    /// Each parameter of the window's models once, with its module.
    pub fn parameters(&self) -> impl Iterator<Item = (u32, Parameter)> {
        let of = |id| self.get(id).parameters.iter().filter(|it| !it.is_tied).map(move |&it| (id, it));
        self.used().flat_map(of)
    }

    /// For each module, which of `layers` it is or is within.
    pub fn within(&self, layers: &[u32]) -> Vec<Option<u32>> {
        let mut within = vec![None; self.modules.len()];
        layers.iter().for_each(|&id| within[id as usize] = Some(id));
        for (id, module) in self.modules.iter().enumerate() {
            within[id] = module.parent.and_then(|parent| within[parent as usize]).or(within[id]);
        }
        within
    }

    /// The calls of some modules, in order.
    pub fn calls(&self, window: &Window, layers: &[u32]) -> Vec<Call> {
        let within = self.within(layers);
        let (mut calls, mut running) = (Vec::new(), None::<Call>);
        // A layer that is called again at once, as a recurrent cell is, comes back to the place where it began.
        let mut first = None;
        for block in window.born_in(BEFORE + 1..window.end()) {
            let is_unplaced = block.traits.is_in_module && !block.is_placed && block.is_of_forward();
            if is_unplaced || block.role == BudgetRole::Library {
                continue;
            }
            let module = block.module.filter(|_| block.is_placed && block.is_of_forward());
            let layer = module.and_then(|id| within[id as usize]);
            let place = Some((block.origin, block.module));
            if running.as_ref().map(|call| call.module) != layer || place == first {
                calls.extend(running.take().map(|call| Call { span: call.span.start..block.birth, ..call }));
                running = layer.map(|module| Call { module, span: block.birth..window.end() });
                first = place.filter(|_| layer.is_some());
            }
        }
        calls.extend(running);
        calls
    }

    /// Gives each gradient and each tensor of an optimizer's the module of a parameter of its size.
    pub fn assign_state(&self, capture: &Capture, window: &mut Window) {
        let mut by_size = FxHashMap::<u64, Vec<u32>>::default();
        for (id, parameter) in self.parameters().filter(|(_, parameter)| parameter.is_trainable) {
            by_size.entry(parameter.elements).or_default().push(id);
        }
        let placed = window.blocks.iter().filter(|block| block.is_placed);
        let ran_at: FxHashSet<_> =
            placed.map(|block| (block.module, capture.origin(block.origin).python)).collect();
        let mut turns = FxHashMap::<_, (Vec<u32>, usize)>::default();
        for block in window.blocks.iter_mut().filter(|block| !block.is_of_forward() && !block.scales) {
            let Some(owners) = block.elements.and_then(|elements| by_size.get(&elements)) else { continue };
            let is_backward = block.is_in(crate::StepPhase::Backward);
            if is_backward && block.role != BudgetRole::Gradient {
                continue;
            }
            // A gradient's forward line says which of them it can be.
            let forward = capture.origin(block.origin).backward.map(|backward| backward.forward);
            let key = (block.elements, if is_backward { Ok(forward) } else { Err(block.origin) });
            let (owners, turn) = turns.entry(key).or_insert_with(|| {
                let ran_there = |&id: &u32| forward.is_some_and(|chain| ran_at.contains(&(Some(id), chain)));
                let own: Vec<_> = owners.iter().copied().filter(ran_there).collect();
                (if own.is_empty() { owners.clone() } else { own }, 0)
            });
            let at = *turn % owners.len();
            // Gradients come last layer first.
            block.module = Some(owners[if is_backward { owners.len() - 1 - at } else { at }]);
            *turn += 1;
        }
    }
}
