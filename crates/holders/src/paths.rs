//! Paths as the user would type them. Like paths have one id, which is how thousands fold into one.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use vramtrace_capture::{Holder, Root, Step};

use crate::picture::{Edge, Member, NONE, Picture, Rank, RootReference, Vertex};

pub type PathId = u32;
type StepId = u32;

const DEEPEST: u8 = 24;

#[derive(Clone, Copy)]
struct Path {
    parent: PathId,
    /// For a path that is only a root, the root's id.
    step: StepId,
    member: Option<Member>,
    owner: usize,
    /// The name of the first object from which its last step was taken, or `NONE`.
    from: u32,
    depth: u8,
    /// How many of the steps that end here go round and round, as in a linked list.
    repeated: u8,
    rank: Rank,
    is_in_graph: bool,
    /// No step is added to it.
    is_closed: bool,
}

struct Table<T> {
    ids: FxHashMap<T, u32>,
    values: Vec<T>,
}

impl<T: Clone + Eq + Hash> Table<T> {
    fn new() -> Self {
        Self { ids: FxHashMap::default(), values: Vec::new() }
    }

    fn id(&mut self, value: &T) -> u32 {
        self.ids.get(value).copied().unwrap_or_else(|| {
            self.values.push(value.clone());
            *self.ids.entry(value.clone()).or_insert(self.values.len() as u32 - 1)
        })
    }
}

pub struct Paths {
    paths: Vec<Path>,
    known: FxHashMap<(PathId, StepId, Option<Member>), PathId>,
    roots: Table<Root>,
    steps: Table<Step>,
    /// By label. `NONE` for one with no step.
    label_steps: Vec<StepId>,
}

impl Paths {
    pub fn new(picture: &Picture) -> Self {
        let mut steps = Table::new();
        let label_steps = picture
            .labels
            .iter()
            .map(|label| label.step.as_ref().map_or(NONE, |step| steps.id(step)))
            .collect();
        Self { paths: Vec::new(), known: FxHashMap::default(), roots: Table::new(), steps, label_steps }
    }

    fn get(&self, path: PathId) -> Path {
        self.paths[path as usize]
    }

    pub fn of_root(&mut self, root: &RootReference) -> PathId {
        let step = self.roots.id(&root.root);
        *self.known.entry((NONE, step, None)).or_insert_with(|| {
            let (rank, is_closed) = (root.rank, matches!(root.root, Root::NativeCycle { .. }));
            let is_in_graph = is_closed;
            self.paths.push(Path {
                parent: NONE,
                step,
                member: None,
                owner: 0,
                from: NONE,
                depth: 0,
                repeated: 0,
                rank,
                is_in_graph,
                is_closed,
            });
            self.paths.len() as PathId - 1
        })
    }

    pub fn follow(&mut self, picture: &Picture, path: PathId, from: Vertex, edge: &Edge) -> PathId {
        let (label, step) = (picture.label(edge), self.label_steps[edge.label as usize]);
        if step == NONE {
            return path;
        }
        let onward = self.extend(path, step, label.member, label.owner);
        if self.get(onward).from == NONE && self.get(onward).parent == path {
            self.paths[onward as usize].from = picture.object(from).name;
        }
        // In a library's table of callbacks no variable of the user's says whose method it is.
        if self.get(path).rank != Rank::User && self.steps.values[step as usize].is_attribute("__self__") {
            return self.with(onward, &Step::Instance(picture.name(edge.to).word().into()));
        }
        onward
    }

    pub fn with(&mut self, path: PathId, step: &Step) -> PathId {
        let step = self.steps.id(step);
        self.extend(path, step, None, 0)
    }

    fn extend(&mut self, path: PathId, step: StepId, member: Option<Member>, owner: usize) -> PathId {
        if let Some(&known) = self.known.get(&(path, step, member)) {
            return known;
        }
        let made = self.make(path, step, member, owner);
        *self.known.entry((path, step, member)).or_insert(made)
    }

    fn make(&mut self, id: PathId, step: StepId, member: Option<Member>, owner: usize) -> PathId {
        let (path, kind) = (self.get(id), &self.steps.values[step as usize]);
        let is_graph = *kind == Step::Graph;
        let may_loop = is_graph || member.is_none() && matches!(kind, Step::Attribute(_) | Step::Closure(_));
        let is_same = |&earlier: &PathId| {
            let earlier = self.get(earlier);
            earlier.depth > 0 && (earlier.step, earlier.owner) == (step, owner)
        };
        let earlier = self.ancestry(id).find(is_same).filter(|_| may_loop);
        if let Some(earlier) = earlier.filter(|_| is_graph || !path.is_closed) {
            if !is_graph {
                self.paths[id as usize].repeated = path.depth - self.get(earlier).depth + 1;
            }
            return earlier;
        }
        if path.is_closed {
            return id;
        }
        // A custom Function saves tensors on its `ctx`, but to the user they are the graph's.
        if matches!(kind, Step::Saved | Step::Packed) && self.last(id) == Some(&Step::FunctionContext) {
            return self.extend(path.parent, step, member, owner);
        }
        let is_closed = matches!(kind, Step::Saved | Step::Elided);
        if path.depth >= DEEPEST && !is_closed {
            return self.with(id, &Step::Elided);
        }
        let (depth, is_in_graph) = (path.depth + 1, path.is_in_graph || is_graph);
        self.paths.push(Path {
            parent: id,
            step,
            member,
            owner,
            from: NONE,
            depth,
            repeated: 0,
            is_in_graph,
            is_closed,
            ..path
        });
        self.paths.len() as PathId - 1
    }

    /// From this path back to its root.
    pub fn ancestry(&self, path: PathId) -> impl Iterator<Item = PathId> {
        std::iter::successors(Some(path), |&path| {
            Some(self.get(path).parent).filter(|&parent| parent != NONE)
        })
    }

    pub fn last(&self, path: PathId) -> Option<&Step> {
        Some(self.get(path)).filter(|path| path.depth > 0).map(|path| &self.steps.values[path.step as usize])
    }

    /// For each step up to the first that repeats, the name of the object that it is taken from.
    pub fn names_along(&self, path: PathId) -> Vec<Option<u32>> {
        let mut paths: Vec<_> = self.ancestry(path).map(|path| self.get(path)).collect();
        paths.pop();
        paths.reverse();
        let repeats = paths.iter().filter(|path| path.repeated > 0);
        let plain = repeats.map(|path| usize::from(path.depth.saturating_sub(path.repeated))).min();
        paths.truncate(plain.unwrap_or(paths.len()));
        paths.iter().map(|path| Some(path.from).filter(|&name| name != NONE)).collect()
    }

    pub fn rank(&self, path: PathId) -> Rank {
        self.get(path).rank
    }

    pub fn is_in_graph(&self, path: PathId) -> bool {
        self.get(path).is_in_graph
    }

    /// `net.parameters()` for the path of any one parameter of `net`, and likewise for gradients and buffers.
    pub fn whole_model(&mut self, path: PathId) -> Option<PathId> {
        let is_gradient = self.last(path) == Some(&Step::Gradient);
        let tensor = if is_gradient { self.get(path).parent } else { path };
        let all = match self.get(tensor).member? {
            Member::Parameter => Step::Parameters,
            Member::Buffer => Step::Buffers,
            Member::Submodule => return None,
        };
        let model =
            self.ancestry(tensor).skip(1).find(|&outer| self.get(outer).member != Some(Member::Submodule))?;
        let all = self.with(model, &all);
        Some(if is_gradient { self.with(all, &Step::Gradient) } else { all })
    }

    /// The holder, and how many of its steps come before the one that ends `part`, if that is one of its ancestry.
    pub fn holder(&self, path: PathId, part: Option<PathId>) -> (Holder, Option<usize>) {
        let mut ancestry: Vec<_> = self.ancestry(path).collect();
        let root = ancestry.pop().map_or(0, |root| self.get(root).step);
        // For each step so far, the index of the holder's step that it is, or is inside.
        let (mut steps, mut places, mut part_at) = (Vec::new(), Vec::new(), None);
        for id in ancestry.into_iter().rev() {
            let path = self.get(id);
            part_at = part_at.or((Some(id) == part).then_some(places.len()));
            places.push(steps.len());
            steps.push(self.steps.values[path.step as usize].clone());
            if path.repeated > 0 {
                let start = places[places.len() - usize::from(path.repeated)];
                let inner = steps
                    .drain(start..)
                    .flat_map(|step| if let Step::Repeat(inner) = step { inner } else { vec![step] });
                let repeat = Step::Repeat(inner.collect());
                steps.push(repeat);
                places.iter_mut().for_each(|place| *place = start.min(*place));
            }
        }
        (Holder { root: self.roots.values[root as usize].clone(), steps }, part_at.map(|at| places[at]))
    }
}
