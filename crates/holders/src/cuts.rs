//! Finds every holder of a block: it cuts the first holder's references, and searches again for what is left.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::claims::{self, Claim};
use crate::dominators::Dominators;
use crate::paths::{PathId, Paths};
use crate::picture::{NONE, Picture, Reference, Vertex};
use crate::referrers::Referrers;
use crate::tree::Tree;

/// Each round finds one more holder of each block.
const MOST_ROUNDS: usize = 12;
/// The searches together look at so many times the picture's references, and this many more, so time stays linear.
/// The largest holders come first.
const WORK_FACTOR: usize = 8;
const LEAST_WORK: usize = 4_000_000;

/// The claims on one block, cheapest first.
#[derive(Default)]
pub struct Held {
    pub claims: Vec<Claim>,
    /// It is certain that there is no other claim than the first.
    pub is_alone: bool,
}

/// References that are taken as cut.
#[derive(Default)]
struct Cut {
    collections: FxHashSet<Vertex>,
    links: FxHashSet<Reference>,
}

impl Cut {
    fn add(&mut self, claim: &Claim, growing: Option<PathId>) {
        match growing.and_then(|path| claim.entry(path)) {
            Some(entry) => _ = self.collections.insert(entry.collection),
            None => {
                self.links.insert(claim.link);
                // Its other entries would be the same holder again.
                self.collections.extend(claim.entries.first().map(|entry| entry.collection));
            }
        }
    }

    fn has(&self, picture: &Picture, from: Vertex, reference: Reference) -> bool {
        self.links.contains(&reference) || self.collections.contains(&from) && picture.is_entry(reference)
    }
}

/// For each of `claims`, which are oldest first, the entries of the collection that grows.
fn growing(picture: &Picture, claims: &[Claim]) -> Vec<Option<PathId>> {
    let key = |claim: &Claim| (picture.blocks[claim.block as usize].origin, claim.holder);
    let mut alike = BTreeMap::<_, Vec<&Claim>>::new();
    claims.iter().for_each(|claim| alike.entry(key(claim)).or_default().push(claim));
    let found: BTreeMap<_, _> =
        alike.into_iter().map(|(key, claims)| (key, claims::growing_entries(&claims))).collect();
    claims.iter().map(|claim| found[&key(claim)]).collect()
}

/// The claims on each block. `tree` is empty.
pub fn other_holders(
    picture: &Picture,
    stages: &[u8],
    referrers: &Referrers,
    paths: &mut Paths,
    mut tree: Tree,
    first: Vec<Claim>,
) -> Vec<Held> {
    let dominators = Dominators::new(picture, stages, referrers);
    let mut references: Vec<u8> =
        (0..picture.len() as Vertex).map(|to| referrers.of(to).len().min(2) as u8).collect();
    for root in picture.roots.iter().filter(|root| root.rank.stage() == stages[root.to as usize]) {
        references[root.to as usize] = references[root.to as usize].saturating_add(1);
    }
    let mut held: Vec<Held> = picture.blocks.iter().map(|_| Held::default()).collect();
    // By holder: its references, and those of its blocks that have another path.
    let mut shared = BTreeMap::<PathId, (Cut, Vec<Vertex>)>::new();
    for (growing, claim) in growing(picture, &first).into_iter().zip(first) {
        let (block, linked) = (claim.block, picture.target(claim.link));
        let is_alone = match growing.and_then(|path| claim.entry(path)) {
            Some(entry) => dominators.dominates(entry.collection, block),
            None => references[linked as usize] == 1 && dominators.dominates(linked, block),
        };
        let (cut, blocks) = shared.entry(growing.unwrap_or(claim.holder)).or_default();
        cut.add(&claim, growing);
        blocks.extend((!is_alone && stages[block as usize] == 0).then_some(block));
        held[block as usize] = Held { claims: vec![claim], is_alone };
    }
    drop((dominators, references));

    let mut shared: Vec<_> = shared.into_values().filter(|(_, blocks)| !blocks.is_empty()).collect();
    shared.sort_by_cached_key(|(_, blocks)| {
        Reverse(blocks.iter().map(|&block| picture.blocks[block as usize].size).sum::<u64>())
    });
    let mut work_left = WORK_FACTOR * picture.edges.len() + LEAST_WORK;
    let mut leads_to = vec![NONE; picture.len()];
    for (group, (mut cut, blocks)) in (0..).zip(shared) {
        if work_left == 0 {
            break;
        }
        let mut work = mark_referrers(referrers, &blocks, &mut leads_to, group);
        for round in 0..MOST_ROUNDS {
            work += tree.grow(picture, paths, 0, |from, reference| {
                leads_to[picture.target(reference) as usize] == group && !cut.has(picture, from, reference)
            });
            let found = claims::claims(picture, referrers, paths, &tree, blocks.iter().copied());
            if round == 0 {
                blocks.iter().for_each(|&block| held[block as usize].is_alone = tree.visit(block).is_none());
            }
            tree.clear();
            let is_over = found.is_empty() || work >= work_left;
            for (growing, claim) in growing(picture, &found).into_iter().zip(found) {
                cut.add(&claim, growing);
                let claims = &mut held[claim.block as usize].claims;
                if claims.iter().all(|known| known.holder != claim.holder) {
                    claims.push(claim);
                }
            }
            if is_over {
                break;
            }
        }
        work_left = work_left.saturating_sub(work);
    }
    held
}

/// Marks all that leads to `blocks`, and returns how many references it looked at.
fn mark_referrers(referrers: &Referrers, blocks: &[Vertex], marks: &mut [u32], mark: u32) -> usize {
    let (mut pending, mut work) = (blocks.to_vec(), 0);
    while let Some(vertex) = pending.pop() {
        work += 1;
        if std::mem::replace(&mut marks[vertex as usize], mark) != mark {
            pending.extend(referrers.of(vertex));
        }
    }
    work
}
