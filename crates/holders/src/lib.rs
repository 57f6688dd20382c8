//! Searches a picture of a heap for what holds each block.
//!
//! A [`Picture`] is plain data: objects, labelled references, roots, and blocks. The search never looks at the
//! program, so it runs on any thread while the program goes on.
//!
//! `cycles` finds roots for what no name leads to. `tree` finds the cheapest path to each block, and `paths` folds
//! like paths into one. `dominators` tells which blocks have no other path, and `cuts` finds the other holders of
//! the rest. `holdings` gives each block to one of its holders.
//!
//! `statements` finds the source lines that store to a holder, among the `mentions` of its name, and `values` takes
//! them apart. All three read source text with `python`.
#![forbid(unsafe_code)]

mod claims;
mod cuts;
mod cycles;
mod dominators;
mod holdings;
mod mentions;
mod paths;
mod picture;
mod python;
mod referrers;
mod statements;
mod tree;
mod values;

pub use picture::{Kind, Label, LabelId, Member, Name, Object, Picture, Rank, RootReference, Vertex};
pub use statements::stores;
use vramtrace_capture::Holding;

/// Divides the picture's blocks among their holders. Blocks that no root leads to have none.
pub fn search(mut picture: Picture) -> Vec<Holding> {
    let stages = cycles::add_roots(&mut picture);
    let mut paths = paths::Paths::new(&picture);
    let mut tree = tree::Tree::new(&picture);
    for stage in 0..Rank::STAGES {
        tree.grow(&picture, &mut paths, stage, |_, _| true);
    }
    let referrers =
        referrers::Referrers::new(&picture, |from, to| stages[from as usize] == stages[to as usize]);
    let blocks = (0..picture.blocks.len() as Vertex).filter(|&block| picture.blocks[block as usize].size > 0);
    let first = claims::claims(&picture, &referrers, &mut paths, &tree, blocks);
    tree.clear();
    let held = cuts::other_holders(&picture, &stages, &referrers, &mut paths, tree, first);
    holdings::holdings(&picture, &paths, &held)
}
