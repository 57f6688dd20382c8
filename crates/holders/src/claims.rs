//! One path's hold on one block, and the collection on that path that grows.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use vramtrace_capture::Step;

use crate::paths::{PathId, Paths};
use crate::picture::{Picture, Reference, Vertex};
use crate::referrers::Referrers;
use crate::tree::{Tree, Visit};

/// PyTorch rounds every block up to this, so a tensor in one is not a view of anything larger.
const SMALLEST_BLOCK: u64 = 512;
/// A linked structure has any number of entries on a path. Those further out than this are not looked at.
const MOST_ENTRIES: usize = 32;

/// Where a path goes from a collection into one of its entries.
#[derive(Clone, Copy)]
pub struct Entry {
    pub path: PathId,
    pub collection: Vertex,
    pub member: Vertex,
    /// How many references the collection has, and how many lead to the member.
    pub siblings: u32,
    pub sharers: u32,
}

pub struct Claim {
    pub block: Vertex,
    /// The path to this one block, and the holder that it is shown as.
    pub path: PathId,
    pub holder: PathId,
    pub is_model: bool,
    pub link: Reference,
    /// Innermost first.
    pub entries: Box<[Entry]>,
}

impl Claim {
    pub fn entry(&self, path: PathId) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.path == path)
    }
}

/// The tree's claims on those of `blocks` that it has reached.
pub fn claims(
    picture: &Picture,
    referrers: &Referrers,
    paths: &mut Paths,
    tree: &Tree,
    blocks: impl Iterator<Item = Vertex>,
) -> Vec<Claim> {
    let claim = |block| {
        let visit = tree.visit(block)?;
        // A buffer that keeps growing is the program's data, and no fixed part of its model.
        let swells = picture.swelling.contains(&picture.blocks[block as usize].origin);
        let model =
            paths.whole_model(visit.path).filter(|&all| !swells || paths.last(all) != Some(&Step::Buffers));
        let is_view = model.is_none()
            && !paths.is_in_graph(visit.path)
            && is_view(picture, referrers, tree, block, visit);
        let holder = if is_view { paths.with(visit.path, &Step::View) } else { model.unwrap_or(visit.path) };
        let entered = |visit: Visit| Some((visit.entry, tree.visit(visit.entry)?));
        let entries = std::iter::successors(entered(visit), |(_, visit)| entered(tree.visit(visit.parent)?))
            .take(MOST_ENTRIES)
            .filter(|(_, visit)| paths.ancestry(holder).any(|part| part == visit.path))
            .filter(|(_, visit)| paths.last(visit.path).is_some_and(Step::is_entry))
            .map(|(member, visit)| Entry {
                path: visit.path,
                collection: visit.parent,
                member,
                siblings: picture.edges_of(visit.parent).len() as u32,
                sharers: referrers.of(member).len() as u32,
            });
        Some(Claim {
            block,
            path: visit.path,
            holder,
            is_model: model.is_some(),
            link: visit.link,
            entries: entries.collect(),
        })
    };
    blocks.filter_map(claim).collect()
}

/// Whether the tensors on the block's path together show at most half of it.
fn is_view(picture: &Picture, referrers: &Referrers, tree: &Tree, block: Vertex, visit: Visit) -> bool {
    let size = picture.blocks[block as usize].size;
    // A view's base is on the same path, but the last link to it is the view's.
    let is_on_path = |&&tensor: &&Vertex| {
        tree.visit(tensor).is_some_and(|own| own.path == visit.path && picture.target(own.link) == tensor)
    };
    let shown = referrers
        .of(block)
        .iter()
        .filter(is_on_path)
        .map(|tensor| picture.shown.get(tensor).map_or(size, |&bytes| bytes));
    size > SMALLEST_BLOCK && shown.reduce(u64::saturating_add).is_some_and(|shown| shown <= size / 2)
}

/// The entries of the collection that gained the blocks one after another. `claims` have one holder and are for one
/// origin, oldest first.
///
/// In `runs[*].state[*]` each run was filled before the next began, so `runs` grows. In `seen[*][*]` the layers'
/// lists take turns, so it is they that grow.
pub fn growing_entries(claims: &[&Claim]) -> Option<PathId> {
    #[derive(Default)]
    struct Level {
        collections: FxHashSet<Vertex>,
        members: FxHashSet<Vertex>,
        turns: usize,
        latest: Option<Vertex>,
        siblings: usize,
        sharers: usize,
    }
    // A path has a smaller id than any that continues it, so this is outermost first.
    let mut levels = BTreeMap::<PathId, Level>::new();
    for entry in claims.iter().flat_map(|claim| &claim.entries) {
        let level = levels.entry(entry.path).or_default();
        level.collections.insert(entry.collection);
        level.members.insert(entry.member);
        level.siblings = level.siblings.max(entry.siblings as usize);
        level.sharers = level.sharers.max(entry.sharers as usize);
        level.turns += usize::from(level.latest.replace(entry.member) != Some(entry.member));
    }
    let gained = |level: &Level| level.members.len().saturating_sub(level.collections.len());
    let branching = || levels.iter().filter(|(_, level)| gained(level) > 0);
    let in_order = || branching().filter(|(_, level)| 2 * level.turns < 3 * level.members.len());
    // Two entries in order say little, if a collection further in has more.
    let found = in_order()
        .find(|(_, level)| gained(level) > 1)
        .or(in_order().next_back())
        .or(branching().next_back())?;
    // Each new listener may be given every later entry. The oldest then has them all, but it is the listeners that grow.
    let entries = found.1.members.len();
    let is_one_of_as_many = |(_, outer): &(&PathId, &Level)| {
        gained(found.1) > 2 && outer.members.len() == 1 && outer.siblings.min(found.1.sharers) + 1 >= entries
    };
    Some(*levels.range(..*found.0).rfind(is_one_of_as_many).unwrap_or(found).0)
}
