//! Tells a scan's true references from stale words.
//!
//! Dead stack slots and padding keep old pointers, which lead to a part of a pile. Its true holder leads to all of it.

use std::cmp::Reverse;

use vramtrace_capture::Holding;
use vramtrace_holders::Vertex;

use crate::lists::Lists;

/// A holder that keeps so many times less of an origin than another is taken for a stale word.
const STALE_RATIO: u64 = 3;
/// The step that is under way adds to what some roots reach, so reaching this share of the most counts as a tie.
const TIE: (usize, usize) = (3, 4);
const MOST_PILES: usize = 8;
const MOST_WORK: usize = 1 << 24;

/// Chooses the roots that keep the piles, the largest pile's first. `roots` are their targets, in order of
/// preference. `is_piled` is by block, and only the vertices that `leads_to_block` are entered.
pub fn keepers(
    roots: &[Vertex],
    edges: &Lists,
    leads_to_block: &[Option<Vertex>],
    mut is_piled: Vec<bool>,
) -> Vec<usize> {
    let (mut seen, mut round, mut work) = (vec![0u32; leads_to_block.len()], 0, 0);
    let mut reach = |root: Vertex| {
        let (mut pending, mut blocks) = (vec![root], Vec::new());
        round += 1;
        while let Some(vertex) = pending.pop().filter(|_| work < MOST_WORK) {
            work += 1;
            if std::mem::replace(&mut seen[vertex as usize], round) != round {
                blocks.extend((is_piled.get(vertex as usize) == Some(&true)).then_some(vertex as usize));
                pending.extend(
                    edges.of(vertex).map(|edge| edge.to).filter(|&to| leads_to_block[to as usize].is_some()),
                );
            }
        }
        blocks
    };
    let reached: Vec<_> = roots.iter().map(|&root| reach(root)).collect();
    let mut chosen = Vec::new();
    while chosen.len() < MOST_PILES {
        let counts: Vec<_> =
            reached.iter().map(|blocks| blocks.iter().filter(|&&at| is_piled[at]).count()).collect();
        let most = counts.iter().copied().max().unwrap_or(0);
        let Some(best) = counts.iter().position(|&count| count > 1 && count * TIE.1 >= most * TIE.0) else {
            break;
        };
        reached[best].iter().for_each(|&at| is_piled[at] = false);
        chosen.push(best);
    }
    chosen
}

/// A scan cannot tell a pointer from a stale copy of one, so it gives no second holders, and no small ones.
pub fn without_stale(mut holdings: Vec<Holding>) -> Vec<Holding> {
    holdings.sort_by_key(|holding| (holding.origin, Reverse(holding.bytes)));
    let mut largest = Holding::default();
    for holding in &mut holdings {
        (holding.also, holding.retained_bytes) = (Vec::new(), None);
        if largest.blocks == 0 || largest.origin != holding.origin {
            largest = holding.clone();
        } else if holding.bytes <= largest.bytes / STALE_RATIO {
            (holding.holder, holding.container) = (largest.holder.clone(), largest.container);
        }
    }
    holdings
}
