//! Gives each block to one of the holders that claim it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_capture::{Holder, Holding, OriginId, Role, Step};

use crate::claims::{self, Claim};
use crate::cuts::Held;
use crate::paths::{PathId, Paths};
use crate::picture::{Kind, Picture, Rank, Vertex};

const MOST_OTHERS: usize = 32;
const MOST_RIVALS: usize = 2;

/// One origin's blocks that have the same holder, role and parameter.
type Group = (OriginId, Option<PathId>, Option<Role>, Option<PathId>);

pub fn holdings(picture: &Picture, paths: &Paths, held: &[Held]) -> Vec<Holding> {
    let mut kept = FxHashMap::<(OriginId, PathId), u64>::default();
    for (block, held) in picture.blocks.iter().zip(held) {
        held.claims
            .iter()
            .for_each(|claim| *kept.entry((block.origin, claim.holder)).or_default() += block.size);
    }
    let chosen: Vec<Option<&Claim>> = (picture.blocks.iter().zip(held))
        .map(|(block, held)| choose(&held.claims, |claim| kept[&(block.origin, claim.holder)]))
        .collect();

    let roles = roles(picture);
    let mut groups = BTreeMap::<Group, Vec<usize>>::new();
    for (at, block) in picture.blocks.iter().enumerate().filter(|(_, block)| block.size > 0) {
        let claim = chosen[at];
        if picture.omits_results && claim.is_some_and(|claim| is_result(picture, paths, claim)) {
            continue;
        }
        let is_saved = claim.is_some_and(|claim| paths.last(claim.holder) == Some(&Step::Saved));
        let (role, parameter) = match roles.get(&(at as Vertex)) {
            Some(&(role, parameter)) => (Some(role), parameter.and_then(|block| chosen[block as usize])),
            None => (is_saved.then_some(Role::Activation), None),
        };
        let group = (block.origin, claim.map(|claim| claim.holder), role, parameter.map(|claim| claim.path));
        groups.entry(group).or_default().push(at);
    }

    let holding = |((origin, holder, role, parameter), blocks): (Group, Vec<usize>)| {
        let bytes = |counts: &dyn Fn(&Held) -> bool| {
            blocks.iter().filter(|&&at| counts(&held[at])).map(|&at| picture.blocks[at].size).sum()
        };
        let unheld = Holding {
            origin,
            role,
            bytes: bytes(&|_| true),
            blocks: blocks.len() as u64,
            ..Holding::default()
        };
        let Some(holder) = holder else { return unheld };
        let claims: Vec<_> = blocks.iter().filter_map(|&at| chosen[at]).collect();
        let entries = claims::growing_entries(&claims);
        let collection = claims.iter().flat_map(|claim| &claim.entries).find(|it| Some(it.path) == entries);
        let bound = collection.and_then(|entry| picture.bounds.get(&entry.collection));
        let models = claims.iter().filter(|claim| claim.is_model && role == Some(Role::Parameter));
        let others: Vec<PathId> = others(picture, held, &blocks, holder).collect();
        let rival = |&other: &PathId| {
            let all = blocks.iter().flat_map(|&at| &held[at].claims);
            described(picture, paths, other, &all.filter(|claim| claim.holder == other).collect::<Vec<_>>())
        };
        Holding {
            origin,
            role,
            bytes: unheld.bytes,
            blocks: unheld.blocks,
            // A single block has not piled up, so no fix is made for it.
            rivals: others.iter().take(if blocks.len() > 1 { MOST_RIVALS } else { 0 }).map(rival).collect(),
            retained_bytes: Some(bytes(&|held| held.is_alone)),
            also: others.iter().map(|&other| paths.holder(other, None).0).collect(),
            parameter: parameter.map(|path| paths.holder(path, None).0),
            model: claims.last().filter(|claim| claim.is_model).and_then(|claim| model_of(picture, claim)),
            models: models.map(|claim| picture.target(claim.link)).collect::<FxHashSet<_>>().len() as u64,
            bytes_when_full: bound.map(|&(count, most)| (unheld.bytes / count.max(1)).saturating_mul(most)),
            ..described(picture, paths, holder, &claims)
        }
    };
    groups.into_iter().map(holding).collect()
}

/// What a fix needs to know of one holder, from its claims on one origin's blocks.
fn described(picture: &Picture, paths: &Paths, holder: PathId, claims: &[&Claim]) -> Holding {
    let entries = claims::growing_entries(claims);
    let own = || claims.iter().filter_map(|claim| claim.entry(entries?));
    let members = match own().map(|entry| entry.member).collect::<FxHashSet<_>>().len() {
        // The other entries share this one's blocks.
        1 => own().map(|entry| entry.siblings as usize).max().unwrap_or(1),
        members => members,
    };
    let (path, growing) = paths.holder(holder, entries);
    let (container, names) = (growing.unwrap_or_else(|| last_container(&path)), paths.names_along(holder));
    let class = |name: &Option<u32>| name.map_or("", |name| picture.names[name as usize].word()).to_owned();
    let attribute = path.steps[..container].iter().rposition(|step| matches!(step, Step::Attribute(_)));
    let owner = attribute.and_then(|at| picture.lineages.get(&(*names.get(at)?)?));
    let named = path.steps.iter().take_while(|step| !matches!(step, Step::Graph | Step::View)).count();
    Holding {
        container: Some(container as u32),
        entries: members as u64,
        classes: names.iter().take(named).map(class).collect(),
        owner: owner.cloned().unwrap_or_default(),
        holder: Some(path),
        is_scalar: claims.iter().all(|claim| picture.scalars.contains(&picture.target(claim.link))),
        has_graph: claims.iter().all(|claim| picture.graphs.contains(&picture.target(claim.link))),
        ..Holding::default()
    }
}

/// The cheapest claim, unless a dearer one keeps half as much again of the block's origin. `loss` keeps one step's
/// graph and `total` keeps them all, so `total` is the holder even of the last.
fn choose(claims: &[Claim], kept: impl Fn(&Claim) -> u64) -> Option<&Claim> {
    let has_model = claims.iter().any(|claim| claim.is_model);
    let candidates = claims.iter().filter(|claim| claim.is_model == has_model);
    candidates.reduce(|best, other| if 2 * kept(other) >= 3 * kept(best) { other } else { best })
}

/// The last link to a parameter is the one to its model. That to a gradient is the parameter's.
fn model_of(picture: &Picture, claim: &Claim) -> Option<String> {
    let model = picture.target(claim.link);
    (picture.object(model).kind == Kind::Collected).then(|| picture.name(model).word().into())
}

/// Whether the path begins at a tensor that an operator has just returned.
fn is_result(picture: &Picture, paths: &Paths, claim: &Claim) -> bool {
    paths.rank(claim.holder) == Rank::Unnamed
        && picture.root(claim.link).is_some_and(|root| picture.object(root.to).kind == Kind::Tensor)
}

/// By block: its role, and the block of the parameter that it belongs to.
fn roles(picture: &Picture) -> FxHashMap<Vertex, (Role, Option<Vertex>)> {
    let blocks = |tensor| {
        let onward = picture.edges_of(tensor).iter().map(|edge| edge.to);
        onward.filter(|&to| (to as usize) < picture.blocks.len())
    };
    let mut roles = FxHashMap::default();
    for &(tensor, role, parameter) in &picture.roles {
        // A tensor's first block is its data. Any others are the native heap that describes it.
        if let Some(block) = blocks(tensor).next() {
            roles.entry(block).or_insert((role, parameter.and_then(|parameter| blocks(parameter).next())));
        }
    }
    roles
}

/// Where no collection has several of the blocks, what grows is the last thing that the user can name.
fn last_container(path: &Holder) -> usize {
    let is_beyond = |step: &Step| matches!(step, Step::Graph | Step::Saved | Step::View | Step::Repeat(_));
    let named = &path.steps[..path.steps.iter().position(is_beyond).unwrap_or(path.steps.len())];
    named.len() - usize::from(named.last().is_some_and(Step::is_entry))
}

/// Each other holder that keeps most of the blocks, and the lesser ones too if together they do.
fn others(
    picture: &Picture,
    held: &[Held],
    blocks: &[usize],
    holder: PathId,
) -> impl Iterator<Item = PathId> {
    let size = |&at: &usize| picture.blocks[at].size;
    let rivals =
        |at: usize| held[at].claims.iter().map(|claim| claim.holder).filter(move |&other| other != holder);
    let mut kept = BTreeMap::<PathId, u64>::new();
    for at in blocks {
        rivals(*at).for_each(|other| *kept.entry(other).or_default() += size(at));
    }
    let half = blocks.iter().map(size).sum::<u64>() / 2;
    let with_lesser = blocks.iter().filter(|&&at| rivals(at).any(|other| kept[&other] <= half));
    let least = if with_lesser.map(size).sum::<u64>() > half { 0 } else { half };
    let mut others: Vec<_> = kept.into_iter().filter(|&(_, bytes)| bytes > least).collect();
    others.sort_by_key(|&(_, bytes)| Reverse(bytes));
    others.into_iter().take(MOST_OTHERS).map(|(other, _)| other)
}
