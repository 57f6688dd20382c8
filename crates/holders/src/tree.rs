//! The cheapest path from a root to each object.

use std::collections::BTreeMap;

use vramtrace_capture::Step;

use crate::paths::{PathId, Paths};
use crate::picture::{NONE, Picture, Rank, Reference, Vertex};

/// The user's own names come before a library's, however long the path.
const LIBRARY_COST: u32 = 1 << 20;
/// A plain variable is rebound on every pass. An attribute that holds the same graph is the likelier cause.
const PLAIN_VARIABLE_COST: u32 = 10;

/// How the search arrived at an object.
#[derive(Clone, Copy)]
pub struct Visit {
    pub path: PathId,
    pub parent: Vertex,
    /// The nearest object on the way, this one included, that is an entry of a collection.
    pub entry: Vertex,
    /// The last reference on the way that the user could cut. None inside an autograd graph or a model is.
    pub link: Reference,
}

const UNVISITED: Visit = Visit { path: NONE, parent: NONE, entry: NONE, link: NONE };

pub struct Tree {
    visits: Vec<Visit>,
    visited: Vec<Vertex>,
}

impl Tree {
    pub fn new(picture: &Picture) -> Self {
        Self { visits: vec![UNVISITED; picture.len()], visited: Vec::new() }
    }

    pub fn clear(&mut self) {
        std::mem::take(&mut self.visited)
            .into_iter()
            .for_each(|vertex| self.visits[vertex as usize] = UNVISITED);
    }

    pub fn visit(&self, vertex: Vertex) -> Option<Visit> {
        self.visits.get(vertex as usize).copied().filter(|visit| visit.path != NONE)
    }

    /// Adds what one stage's roots lead to. `allows` is given each reference, with the object that it is from.
    /// Returns how many references it looked at.
    pub fn grow(
        &mut self,
        picture: &Picture,
        paths: &mut Paths,
        stage: u8,
        allows: impl Fn(Vertex, Reference) -> bool,
    ) -> usize {
        let mut queue = BTreeMap::<u32, Vec<(Vertex, Reference)>>::new();
        for (reference, root) in (picture.edges.len() as Reference..).zip(&picture.roots) {
            if root.rank.stage() == stage && allows(NONE, reference) {
                let cost = root.cost + if root.rank == Rank::Library { LIBRARY_COST } else { 0 };
                queue.entry(cost).or_default().push((NONE, reference));
            }
        }
        let mut work = picture.roots.len();
        while let Some((cost, mut pending)) = queue.pop_first() {
            // Ties go to what came first, with all that it leads to at no cost: to `net`, and not to a later `layer`.
            pending.reverse();
            while let Some((parent, reference)) = pending.pop() {
                let vertex = picture.target(reference);
                if self.visit(vertex).is_some() {
                    continue;
                }
                let visit = self.arrive(picture, paths, parent, reference);
                self.visits[vertex as usize] = visit;
                self.visited.push(vertex);
                let (references, free) = (picture.references(vertex), pending.len());
                work += references.len();
                for reference in references {
                    let edge = &picture.edges[reference as usize];
                    if self.visit(edge.to).is_some() || !allows(vertex, reference) {
                        continue;
                    }
                    let label = picture.label(edge);
                    let is_plain = label.step == Some(Step::Graph) && paths.last(visit.path).is_none();
                    match u32::from(label.cost) + if is_plain { PLAIN_VARIABLE_COST } else { 0 } {
                        0 => pending.push((vertex, reference)),
                        more => queue.entry(cost.saturating_add(more)).or_default().push((vertex, reference)),
                    }
                }
                pending[free..].reverse();
            }
        }
        work
    }

    fn arrive(&self, picture: &Picture, paths: &mut Paths, parent: Vertex, reference: Reference) -> Visit {
        if let Some(root) = picture.root(reference) {
            return Visit { path: paths.of_root(root), parent, entry: NONE, link: reference };
        }
        let (before, edge) = (self.visits[parent as usize], &picture.edges[reference as usize]);
        let (path, label) = (paths.follow(picture, before.path, parent, edge), picture.label(edge));
        let can_be_cut = !paths.is_in_graph(path) && (label.step.is_some() || !label.is_hidden);
        Visit {
            path,
            parent,
            entry: if can_be_cut && picture.is_entry(reference) { edge.to } else { before.entry },
            link: if can_be_cut && label.member.is_none() { reference } else { before.link },
        }
    }
}
