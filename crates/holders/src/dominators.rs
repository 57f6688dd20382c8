//! The dominator tree, by Lengauer and Tarjan's algorithm. An object dominates another if every path from a root
//! to the other passes through it, so it alone keeps all that it dominates.

use crate::picture::{NONE, Picture, Vertex};
use crate::referrers::Referrers;

/// The tree as nested intervals, one for each object in the order of a depth-first search. Number 0 stands above
/// all the roots.
pub struct Dominators {
    numbers: Vec<u32>,
    starts: Vec<u32>,
    sizes: Vec<u32>,
}

impl Dominators {
    /// `referrers` has the references that stay within a stage. No other reference counts.
    pub fn new(picture: &Picture, stages: &[u8], referrers: &Referrers) -> Self {
        let mut is_root = vec![false; picture.len()];
        let roots = picture.roots.iter().filter(|root| root.rank.stage() == stages[root.to as usize]);
        roots.for_each(|root| is_root[root.to as usize] = true);
        let (numbers, vertices, parents) = depth_first(picture, stages, &is_root);
        let dominators = immediate_dominators(parents, |number, visit| {
            let vertex = vertices[number as usize];
            let others = referrers.of(vertex).iter().map(|&from| numbers[from as usize]);
            others.chain(is_root[vertex as usize].then_some(0)).for_each(visit);
        });
        drop(vertices);

        // A dominator has a smaller number than all that it dominates.
        let mut sizes = vec![1; dominators.len()];
        (1..sizes.len()).rev().for_each(|number| sizes[dominators[number] as usize] += sizes[number]);
        let (mut starts, mut used) = (vec![0; sizes.len()], vec![1; sizes.len()]);
        for number in 1..sizes.len() {
            let above = dominators[number] as usize;
            starts[number] = starts[above] + used[above];
            used[above] += sizes[number];
        }
        Self { numbers, starts, sizes }
    }

    /// Both must be objects that a root leads to. Each object dominates itself.
    pub fn dominates(&self, above: Vertex, below: Vertex) -> bool {
        let [above, below] = [above, below].map(|vertex| self.numbers[vertex as usize] as usize);
        self.starts[below].wrapping_sub(self.starts[above]) < self.sizes[above]
    }
}

/// Each object's number, and for each number its object and its parent's number.
fn depth_first(picture: &Picture, stages: &[u8], is_root: &[bool]) -> (Vec<u32>, Vec<Vertex>, Vec<u32>) {
    let (mut numbers, mut vertices, mut parents) = (vec![NONE; picture.len()], vec![NONE], vec![0]);
    let roots = (0..picture.len() as Vertex).filter(|&vertex| is_root[vertex as usize]);
    let mut pending: Vec<(Vertex, u32)> = roots.map(|root| (root, 0)).collect();
    while let Some((vertex, parent)) = pending.pop() {
        if numbers[vertex as usize] == NONE {
            let number = vertices.len() as u32;
            numbers[vertex as usize] = number;
            vertices.push(vertex);
            parents.push(parent);
            let onward = picture.edges_of(vertex).iter().map(|edge| edge.to as usize);
            let onward = onward.filter(|&to| stages[to] == stages[vertex as usize] && numbers[to] == NONE);
            pending.extend(onward.map(|to| (to as Vertex, number)));
        }
    }
    (numbers, vertices, parents)
}

fn immediate_dominators(parents: Vec<u32>, each_referrer: impl Fn(u32, &mut dyn FnMut(u32))) -> Vec<u32> {
    let count = parents.len();
    let mut forest = Forest {
        semi: (0..count as u32).collect(),
        best: (0..count as u32).collect(),
        ancestors: parents,
        linked_from: count as u32,
        trail: Vec::new(),
    };
    // The objects that have one semidominator form a list. Until an object leaves it, `dominators` is the link.
    let (mut buckets, mut dominators) = (vec![NONE; count], vec![0; count]);
    for number in (0..count).rev() {
        let mut waiting = buckets[number];
        while waiting != NONE {
            let least = forest.least(waiting);
            let dominator = if forest.semi[least as usize] < forest.semi[waiting as usize] {
                least
            } else {
                number as u32
            };
            waiting = std::mem::replace(&mut dominators[waiting as usize], dominator);
        }
        if number > 0 {
            each_referrer(number as u32, &mut |from| {
                let least = forest.least(from);
                forest.semi[number] = forest.semi[number].min(forest.semi[least as usize]);
            });
            dominators[number] = std::mem::replace(&mut buckets[forest.semi[number] as usize], number as u32);
            forest.linked_from = number as u32;
        }
    }
    for number in 1..count {
        if dominators[number] != forest.semi[number] {
            dominators[number] = dominators[dominators[number] as usize];
        }
    }
    dominators
}

/// The part of the depth-first tree that has been dealt with: the numbers from `linked_from` up.
struct Forest {
    semi: Vec<u32>,
    best: Vec<u32>,
    ancestors: Vec<u32>,
    linked_from: u32,
    trail: Vec<u32>,
}

impl Forest {
    /// The object with the least semidominator on the way up from `number`. It shortens that way.
    fn least(&mut self, number: u32) -> u32 {
        let mut at = number;
        while at >= self.linked_from && self.ancestors[at as usize] >= self.linked_from {
            self.trail.push(at);
            at = self.ancestors[at as usize];
        }
        while let Some(at) = self.trail.pop() {
            let (at, above) = (at as usize, self.ancestors[at as usize] as usize);
            if self.semi[self.best[above] as usize] < self.semi[self.best[at] as usize] {
                self.best[at] = self.best[above];
            }
            self.ancestors[at] = self.ancestors[above];
        }
        self.best[number as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use vramtrace_capture::Root;

    use super::*;
    use crate::picture::{Kind, Object, Rank, RootReference};

    fn reached(edges: &[Vec<u32>], roots: &[u32], without: u32) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; edges.len()], roots.to_vec());
        while let Some(vertex) = pending.pop() {
            if vertex != without && !std::mem::replace(&mut reached[vertex as usize], true) {
                pending.extend(&edges[vertex as usize]);
            }
        }
        reached
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]
        #[test]
        fn an_object_dominates_what_is_lost_without_it(
            edges in prop::collection::vec(prop::collection::vec(0..16u32, 0..4), 16),
            roots in prop::collection::vec(0..16u32, 1..3),
        ) {
            let mut picture = Picture::new(Vec::new());
            for targets in &edges {
                picture.add(Object { kind: Kind::Collected, is_held_from_outside: false, name: 0 });
                targets.iter().for_each(|&to| picture.link(to, 0));
                picture.end_references();
            }
            picture.roots = roots.iter().map(|&to| RootReference { root: Root::AtExit, rank: Rank::User, cost: 0, to }).collect();
            let all = reached(&edges, &roots, NONE);
            let stages: Vec<u8> = all.iter().map(|&is_reached| u8::from(!is_reached)).collect();
            let referrers = Referrers::new(&picture, |from, to| stages[from as usize] == stages[to as usize]);
            let dominators = Dominators::new(&picture, &stages, &referrers);
            for above in (0..16).filter(|&vertex| all[vertex as usize]) {
                let left = reached(&edges, &roots, above);
                for below in (0..16).filter(|&vertex| all[vertex as usize]) {
                    prop_assert_eq!(dominators.dominates(above, below), !left[below as usize]);
                }
            }
        }
    }
}
