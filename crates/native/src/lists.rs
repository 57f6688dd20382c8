//! The edges into or out of each vertex.

use vramtrace_holders::Vertex;

use crate::graph::Edge;

/// The edges, as a linked list for each vertex.
pub struct Lists<'a> {
    edges: &'a [Edge],
    first: Vec<Option<u32>>,
    next: Vec<Option<u32>>,
}

impl<'a> Lists<'a> {
    pub fn new(edges: &'a [Edge], vertices: Vertex, end: fn(&Edge) -> Vertex) -> Self {
        let (mut first, mut next) = (vec![None; vertices as usize], vec![None; edges.len()]);
        for (at, edge) in edges.iter().enumerate().rev() {
            next[at] = first[end(edge) as usize].replace(at as u32);
        }
        Self { edges, first, next }
    }

    pub fn of(&self, vertex: Vertex) -> impl Iterator<Item = &'a Edge> {
        std::iter::successors(self.first[vertex as usize], |&at| self.next[at as usize])
            .map(|at| &self.edges[at as usize])
    }
}
