//! How each origin's blocks lived: when the long-lived ones were born and freed, and whether they were read.
//!
//! Times are the process's count of allocations and frees.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{ChainId, OriginId};

/// What is known of one origin's blocks, besides those that are still live.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lives {
    pub origin: OriginId,
    /// The longest life of a block that was freed before the origin allocated again.
    pub longest: u64,
    /// The long-lived blocks that were freed most recently, with no allocation from the origin between them.
    pub freed: Vec<Cohort>,
    /// The largest number of blocks that were freed together before those.
    pub released: Option<Cohort>,
    /// The times that the origin had more blocks than ever before.
    pub highs: Climb,
    /// Like `highs`, but counted only since the origin last freed half of its blocks.
    pub backlog: Climb,
    /// The times that a block was replaced by a larger one.
    pub swelling: Climb,
    /// `None` if operators were never watched while it had blocks.
    pub reads: Option<Reads>,
    /// The last of the origin's allocations that all this takes in, if it made later ones. A ledger that is read from
    /// outside, as a killed process's is, has its blocks up to date but not their lives.
    pub stale_after: Option<u64>,
}

impl Lives {
    /// The age past which a block has outlived those that were freed. Steps vary, so there is a margin.
    pub fn old_age(longest: u64) -> u64 {
        longest.saturating_add(longest / 4)
    }
}

/// Blocks that were born one after another. It is a single block unless there were too many to list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cohort {
    pub first_birth: u64,
    pub last_birth: u64,
    /// When the last of them was freed.
    pub death: u64,
    pub blocks: u64,
    pub bytes: u64,
}

impl Cohort {
    pub fn join(self, other: Self) -> Self {
        Self {
            first_birth: self.first_birth.min(other.first_birth),
            last_birth: self.last_birth.max(other.last_birth),
            death: self.death.max(other.death),
            blocks: self.blocks.saturating_add(other.blocks),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

/// What an origin held at one event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Height {
    pub event: u64,
    pub blocks: u64,
    pub bytes: u64,
}

/// A series of record highs: the first, the last, and how many there were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Climb {
    pub first: Height,
    pub last: Height,
    /// Highs with no free between them count as one rise, as when a model is loaded.
    pub rises: u64,
    pub longest_pause: u64,
}

impl Climb {
    pub fn reach(&mut self, height: Height, is_new_rise: bool) {
        if self.rises == 0 {
            *self = Self { first: height, last: height, rises: 1, longest_pause: 0 };
            return;
        }
        self.longest_pause = self.longest_pause.max(height.event.saturating_sub(self.last.event));
        self.rises += u64::from(is_new_rise);
        self.last = height;
    }
}

/// What PyTorch's operators did with one origin's blocks while they were watched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// The stretch from the origin's last watched allocation to the end of that watch.
    pub watched: Range<u64>,
    /// The blocks that were read in that stretch, and how many of their bytes.
    pub blocks: u64,
    pub bytes: u64,
    /// From the first to the last of those reads.
    pub span: Range<u64>,
    /// The Python frames of the latest read that made a block count.
    pub reader: ChainId,
    /// The most blocks that were read between two earlier allocations, and how often any were.
    pub most_reread: u64,
    pub rereads: u64,
    /// How many allocations were watched together with the one before them.
    pub births: u64,
    /// How many of `births` followed reads of new weights only, as happens between two layers of a model.
    pub layers: u64,
    /// How many of `births` were copied from a smaller block of the same origin.
    pub copies: u64,
    /// How many of `births` were computed from memory that was growing too, as a generated token is.
    pub fed_back: u64,
    /// When an operator last used any of the blocks, if only to view it or write to it.
    pub last_use: u64,
    /// The longest watched stretch in which no block was used. It covers at least one whole step.
    pub rest: Range<u64>,
}
