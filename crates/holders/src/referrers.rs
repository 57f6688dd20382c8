//! The picture's references, turned round.

use crate::picture::{Picture, Vertex};

pub struct Referrers {
    starts: Vec<u32>,
    from: Vec<Vertex>,
}

impl Referrers {
    /// Of the references for whose two ends `counts` is true.
    pub fn new(picture: &Picture, counts: impl Fn(Vertex, Vertex) -> bool) -> Self {
        let pairs = || {
            let ends = |from| picture.edges_of(from).iter().map(move |edge| (from, edge.to));
            (0..picture.len() as Vertex).flat_map(ends).filter(|&(from, to)| counts(from, to))
        };
        let mut starts = vec![0; picture.len() + 1];
        pairs().for_each(|(_, to)| starts[to as usize] += 1);
        (1..starts.len()).for_each(|vertex| starts[vertex] += starts[vertex - 1]);
        let mut sources = vec![0; starts[picture.len()] as usize];
        for (from, to) in pairs() {
            starts[to as usize] -= 1;
            sources[starts[to as usize] as usize] = from;
        }
        Self { starts, from: sources }
    }

    /// One for each reference, so an object can be listed twice.
    pub fn of(&self, vertex: Vertex) -> &[Vertex] {
        &self.from[self.starts[vertex as usize] as usize..self.starts[vertex as usize + 1] as usize]
    }
}
