//! Roots for what no name leads to: objects that native code holds, and cycles.

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_capture::{Root, Step};

use crate::picture::{Edge, Kind, Name, Picture, Rank, RootReference, Vertex};
use crate::referrers::Referrers;

const UNREACHED: u8 = u8::MAX;
const LONGEST_SHOWN: usize = 6;

/// Adds those roots. Returns, for each object, the earliest stage whose roots lead to it.
pub fn add_roots(picture: &mut Picture) -> Vec<u8> {
    let mut stages = vec![UNREACHED; picture.len()];
    for stage in 0..Rank::Native.stage() {
        let roots = picture.roots.iter().filter(|root| root.rank.stage() == stage);
        spread(picture, &mut stages, stage, roots.map(|root| root.to).collect());
    }
    let unreached = |stages: &[u8]| -> Vec<Vertex> {
        (picture.blocks.len()..picture.len())
            .filter(|&at| stages[at] == UNREACHED)
            .map(|at| at as Vertex)
            .collect()
    };
    let left = unreached(&stages);
    let alive = alive_to_the_collector(picture, &left, &stages);

    // A reference that the collector cannot see, but we can, explains why an object seems held from outside.
    let hidden =
        left.iter().flat_map(|&from| picture.edges_of(from)).filter(|edge| picture.label(edge).is_hidden);
    let explained: FxHashSet<Vertex> = hidden.map(|edge| edge.to).collect();
    let is_native = |&&vertex: &&Vertex| {
        let object = picture.object(vertex);
        object.is_held_from_outside && object.kind == Kind::Collected && !explained.contains(&vertex)
    };
    let mut roots: Vec<_> =
        left.iter().filter(is_native).map(|&vertex| native(picture, vertex, Rank::Native)).collect();
    spread(picture, &mut stages, Rank::Native.stage(), roots.iter().map(|root| root.to).collect());

    let referrers = Referrers::new(picture, |from, to| {
        stages[from as usize] == UNREACHED && stages[to as usize] == UNREACHED
    });
    // Of what is left, the object that a depth-first search finishes last has no referrer outside its own cycle.
    for start in finishing_order(picture, &unreached(&stages), &stages).into_iter().rev() {
        if stages[start as usize] == UNREACHED {
            let members = with_referrers(&referrers, start);
            let root = root_of(picture, &members, &alive);
            spread(picture, &mut stages, Rank::Unreachable.stage(), vec![root.to]);
            roots.push(root);
        }
    }
    picture.roots.extend(roots);
    stages
}

fn spread(picture: &Picture, stages: &mut [u8], stage: u8, mut pending: Vec<Vertex>) {
    while let Some(vertex) = pending.pop() {
        if stages[vertex as usize] == UNREACHED {
            stages[vertex as usize] = stage;
            let onward = picture.edges_of(vertex).iter().map(|edge| edge.to);
            pending.extend(onward.filter(|&to| stages[to as usize] == UNREACHED));
        }
    }
}

/// Those of the unreached objects that a collection would not free.
fn alive_to_the_collector(picture: &Picture, unreached: &[Vertex], stages: &[u8]) -> Vec<bool> {
    let mut alive = vec![false; picture.len()];
    let mut pending: Vec<_> =
        unreached.iter().copied().filter(|&vertex| picture.object(vertex).is_held_from_outside).collect();
    while let Some(vertex) = pending.pop() {
        if stages[vertex as usize] == UNREACHED && !std::mem::replace(&mut alive[vertex as usize], true) {
            let seen = picture.edges_of(vertex).iter().filter(|edge| !picture.label(edge).is_hidden);
            pending.extend(seen.map(|edge| edge.to));
        }
    }
    alive
}

fn finishing_order(picture: &Picture, unreached: &[Vertex], stages: &[u8]) -> Vec<Vertex> {
    let (mut order, mut seen) = (Vec::new(), vec![false; picture.len()]);
    let mut is_new = |vertex: Vertex| {
        vertex as usize >= picture.blocks.len()
            && stages[vertex as usize] == UNREACHED
            && !std::mem::replace(&mut seen[vertex as usize], true)
    };
    let mut stack = Vec::new();
    for &start in unreached {
        stack.extend(is_new(start).then(|| (start, picture.references(start))));
        while let Some((vertex, references)) = stack.last_mut() {
            match references.map(|reference| picture.target(reference)).find(|&to| is_new(to)) {
                Some(to) => stack.push((to, picture.references(to))),
                None => {
                    order.push(*vertex);
                    stack.pop();
                }
            }
        }
    }
    order
}

fn with_referrers(referrers: &Referrers, start: Vertex) -> FxHashSet<Vertex> {
    let (mut members, mut pending) = (FxHashSet::default(), vec![start]);
    while let Some(vertex) = pending.pop() {
        if members.insert(vertex) {
            pending.extend(referrers.of(vertex));
        }
    }
    members
}

/// `members` all lead to each other, and nothing else leads to them.
fn root_of(picture: &Picture, members: &FxHashSet<Vertex>, alive: &[bool]) -> RootReference {
    // A cycle begins at the member with the best name, so that like cycles read alike.
    let named = || members.iter().copied().filter(|&vertex| picture.object(vertex).kind != Kind::Native);
    let by_name = |&vertex: &Vertex| (picture.name(vertex), vertex);
    let rooted = |root, to| RootReference { root, rank: Rank::Unreachable, cost: 0, to };
    if let Some(start) = named().filter(|&vertex| !alive[vertex as usize]).min_by_key(by_name)
        && let Some(cycle) = cycle_through(picture, members, start, |edge| !picture.label(edge).is_hidden)
    {
        return rooted(Root::Garbage { start: title(picture.name(start)), cycle }, start);
    }
    let has_gradient = |vertex| {
        let mut inward = picture.edges_of(vertex).iter().filter(|edge| members.contains(&edge.to));
        inward.any(|edge| picture.label(edge).step == Some(Step::Gradient))
    };
    let is_tensor = |vertex| picture.object(vertex).kind == Kind::Tensor;
    let best = named().min_by_key(|&vertex| (!has_gradient(vertex), !is_tensor(vertex), by_name(&vertex)));
    let start = best.or(members.iter().copied().min()).unwrap_or_default();
    match cycle_through(picture, members, start, |_| true) {
        Some(mut cycle) => {
            // A graph keeps its inputs whether or not it has saved them.
            cycle.retain(|step| *step != Step::Saved);
            cycle.dedup_by(|a, b| a == b && *a == Step::Graph);
            let name = (!is_tensor(start)).then(|| title(picture.name(start)));
            rooted(Root::NativeCycle { start: name, cycle }, start)
        }
        // It goes after the cycles: PyTorch keeps the Python side of each tensor that it holds, which says little.
        None => RootReference { cost: u16::MAX.into(), ..native(picture, start, Rank::Unreachable) },
    }
}

fn native(picture: &Picture, to: Vertex, rank: Rank) -> RootReference {
    let class = if picture.object(to).kind == Kind::Tensor { "tensor" } else { picture.name(to).word() };
    RootReference { root: Root::Native { class: class.into() }, rank, cost: 0, to }
}

fn title(name: &Name) -> String {
    if let Name::Function(function) = name { function.clone() } else { format!("<{}>", name.word()) }
}

/// The steps of the shortest cycle along references that `counts`.
fn cycle_through(
    picture: &Picture,
    members: &FxHashSet<Vertex>,
    start: Vertex,
    counts: impl Fn(&Edge) -> bool,
) -> Option<Vec<Step>> {
    let mut came_from = FxHashMap::<Vertex, (Vertex, &Edge)>::default();
    let mut frontier = std::collections::VecDeque::from([start]);
    while !came_from.contains_key(&start) {
        let from = frontier.pop_front()?;
        for edge in picture.edges_of(from).iter().filter(|edge| members.contains(&edge.to) && counts(edge)) {
            came_from.entry(edge.to).or_insert_with(|| {
                frontier.push_back(edge.to);
                (from, edge)
            });
        }
    }
    let backwards = std::iter::successors(Some(came_from[&start]), |&(from, _)| {
        (from != start).then(|| came_from[&from])
    });
    let steps: Vec<_> = backwards.filter_map(|(_, edge)| picture.label(edge).step.as_ref()).collect();
    let shown = steps.iter().rev().take(LONGEST_SHOWN).map(|&step| step.clone());
    Some(shown.chain((steps.len() > LONGEST_SHOWN).then_some(Step::Elided)).collect())
}
