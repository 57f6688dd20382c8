//! Searches a picture twice: what types show to own a block, and then what else could reach the rest.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_capture::{Block, Holder, Holding, OriginId, Root, Step, Store};
use vramtrace_holders::{Kind, Label, Object, Picture, Rank, RootReference, Vertex};

use crate::dwarf::Line;
use crate::graph::Edge;
use crate::lists::Lists;
use crate::module::Modules;
use crate::slots::Slots;
use crate::stores::Sources;
use crate::types::{Types, UNTYPED};
use crate::{Taken, stale};

/// A root that keeps a pile comes before the next such root, and all of them before the rest, however long the path.
const KEEPER_COST: u32 = 1 << 24;
const UNTYPED_COST: u8 = 16;

pub fn holdings(taken: Taken, types: &Types, modules: &mut Modules, sources: &mut Sources) -> Vec<Holding> {
    sources.update(modules);
    let Taken { mut blocks, edges, vertices, roots, typed, is_scanned, piling, .. } = taken;
    let mut is_typed = vec![false; blocks.len()];
    let is_block = |to: Vertex| (to as usize) < blocks.len();
    edges[..typed.0]
        .iter()
        .filter(|edge| is_block(edge.to))
        .for_each(|edge| is_typed[edge.to as usize] = true);

    let only_typed = blocks
        .iter()
        .zip(&is_typed)
        .map(|(&block, &is_typed)| Block { size: if is_typed { block.size } else { 0 }, ..block });
    let (mut picture, numbers) = picture_of(only_typed.collect(), &edges[..typed.0], vertices, types);
    picture.roots = roots[..typed.1].iter().filter_map(|(root, _)| renumbered(root, &numbers)).collect();
    let mut holdings = vramtrace_holders::search(picture);

    let mut slot_stores = FxHashMap::<Root, Vec<Store>>::default();
    if is_scanned {
        blocks
            .iter_mut()
            .zip(&is_typed)
            .filter(|(_, is_typed)| **is_typed)
            .for_each(|(block, _)| block.size = 0);
        let is_piled = blocks.iter().map(|block| block.size > 0 && piling.contains(&block.origin)).collect();
        let (mut picture, numbers) = picture_of(blocks, &edges, vertices, types);
        let roots: Vec<_> =
            roots.into_iter().filter(|(root, _)| numbers[root.to as usize].is_some()).collect();
        // Optimised code keeps copies of a pointer in several places, and any of them may show its lines.
        let (mut slots, mut uses) = (Slots::default(), FxHashMap::<_, BTreeSet<Line>>::default());
        for (root, slot) in roots.iter().filter_map(|(root, slot)| Some((root, (*slot)?))) {
            let own = slots.lines(slot, false, modules);
            let lines =
                if sources.stores_among(&own).is_empty() { slots.lines(slot, true, modules) } else { own };
            uses.entry((slot.code, root.to)).or_default().extend(lines);
        }
        let mut ranked = Vec::new();
        for (mut reference, slot) in roots {
            let lines = slot.and_then(|slot| uses.get(&(slot.code, reference.to)));
            let lines: Vec<_> = lines.into_iter().flatten().cloned().collect();
            let (stores, first) = (sources.stores_among(&lines), lines.into_iter().next());
            // What lasts from step to step is stored to, and is made before the step's own values.
            let is_slot = matches!(reference.root, Root::Slot { .. });
            let order = (
                reference.rank != Rank::User,
                is_slot,
                stores.is_empty(),
                first.is_none(),
                reference.cost,
                first.clone(),
            );
            if let Root::Slot { used_at, .. } = &mut reference.root {
                *used_at = stores.first().map(|store| (store.file.clone(), store.line)).or(first);
                slot_stores.entry(reference.root.clone()).or_insert(stores);
            }
            ranked.push((order, reference));
        }
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        let targets: Vec<_> = ranked.iter().map(|(_, root)| root.to).collect();
        let keepers =
            stale::keepers(&targets, &Lists::new(&edges, vertices, |edge| edge.from), &numbers, is_piled);
        for (at, (_, root)) in ranked.iter_mut().enumerate() {
            let place = keepers.iter().position(|&keeper| keeper == at);
            root.rank = if place.is_some() { Rank::User } else { root.rank };
            root.cost += KEEPER_COST * place.unwrap_or(keepers.len()) as u32;
        }
        picture.roots = ranked.iter().filter_map(|(_, root)| renumbered(root, &numbers)).collect();
        holdings.extend(stale::without_stale(vramtrace_holders::search(picture)));
    }

    let mut holdings = folded(holdings);
    let container = |holding: &Holding| Some(holding.holder.as_ref()?.prefix(holding.container? as usize));
    let has_graph =
        |holding: &&Holding| holding.holder.as_ref().is_some_and(|path| path.passes(&Step::Graph));
    let with_graphs: FxHashSet<_> = holdings.iter().filter(has_graph).filter_map(container).collect();
    for holding in &mut holdings {
        let Some(container) = container(holding) else { continue };
        if let Some(stores) = slot_stores.get(&container.root) {
            holding.stores = stores.clone();
            continue;
        }
        // Of several statements, one that detaches its tensor cannot have stored a graph, and the others would have.
        let has_graph = with_graphs.contains(&container);
        let fits = |store: &Store| store.source.contains(".detach()") != has_graph;
        holding.stores = sources.stores_to(container);
        if holding.stores.iter().any(fits) {
            holding.stores.retain(fits);
        }
    }
    holdings
}

fn renumbered(root: &RootReference, numbers: &[Option<Vertex>]) -> Option<RootReference> {
    Some(RootReference { to: numbers[root.to as usize]?, ..root.clone() })
}

/// The vertices that lead to a block that has a size, and the new number of each.
fn picture_of(
    blocks: Vec<Block>,
    edges: &[Edge],
    vertices: Vertex,
    types: &Types,
) -> (Picture, Vec<Option<Vertex>>) {
    let (into, out_of) =
        (Lists::new(edges, vertices, |edge| edge.to), Lists::new(edges, vertices, |edge| edge.from));
    let mut numbers = vec![None; vertices as usize];
    let mut pending: Vec<_> =
        (0..blocks.len() as Vertex).filter(|&block| blocks[block as usize].size > 0).collect();
    pending.iter().for_each(|&block| numbers[block as usize] = Some(block));
    let (mut picture, mut kept) = (Picture::new(blocks), Vec::new());
    while let Some(vertex) = pending.pop() {
        for edge in into.of(vertex) {
            if numbers[edge.from as usize].is_none() {
                numbers[edge.from as usize] =
                    Some(picture.add(Object { kind: Kind::Native, is_held_from_outside: false, name: 0 }));
                kept.push(edge.from);
                pending.push(edge.from);
            }
        }
    }
    for vertex in kept {
        for edge in out_of.of(vertex) {
            numbers[edge.to as usize].into_iter().for_each(|to| picture.link(to, edge.label));
        }
        picture.end_references();
    }
    // A reference with no step is inside a library's type, where the user cannot cut it.
    let label = |(step, owner): &(Option<Step>, u32)| Label {
        step: step.clone(),
        cost: 1,
        member: None,
        owner: *owner as usize,
        is_hidden: step.is_none(),
    };
    picture.labels = types.labels.iter().map(label).collect();
    picture.labels[UNTYPED as usize].cost = UNTYPED_COST;
    (picture, numbers)
}

/// Ends each path at its autograd graph, and adds up the holdings that are then alike.
fn folded(holdings: Vec<Holding>) -> Vec<Holding> {
    let mut sums = BTreeMap::<(OriginId, Option<Holder>), Holding>::new();
    for mut holding in holdings {
        for path in holding.holder.iter_mut().chain(&mut holding.also) {
            path.steps
                .iter()
                .position(|step| *step == Step::Graph)
                .into_iter()
                .for_each(|at| path.steps.truncate(at + 1));
        }
        holding.rivals.clear();
        holding.also.retain(|other| Some(other) != holding.holder.as_ref());
        let add = |sum: &mut Holding| {
            (sum.bytes, sum.blocks) = (sum.bytes + holding.bytes, sum.blocks + holding.blocks);
            sum.retained_bytes = sum.retained_bytes.zip(holding.retained_bytes).map(|(own, more)| own + more);
        };
        sums.entry((holding.origin, holding.holder.clone())).and_modify(add).or_insert(holding);
    }
    sums.into_values().collect()
}
