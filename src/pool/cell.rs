//! The index from an offset to the block that starts there.
//!
//! No block is shorter than a cell, so at most one starts in each. A free therefore finds all it needs in one
//! load, with no hashing, and a block costs no record of its own.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// No block starts here.
    Empty = 0,
    Live = 1,
    /// On a quick list.
    Cached = 2,
    /// Freed on another stream, which may not have reached the free yet.
    Pending = 3,
}

const STATE_BITS: u32 = 2;
const KEY_BITS: u32 = STATE_BITS + 9;

/// This size field stands for any size of 1 GiB or more. The tier stores the real size separately.
pub const HUGE: u32 = u32::MAX >> KEY_BITS;

#[derive(Debug, Clone, Copy, Default)]
pub struct Cell {
    /// From the low end: the state, the low nine bits of the block's offset, its size in units.
    tag: u32,
    /// A live block's ticket, or the offset of the next block on a quick list.
    pub link: u32,
}

const _: () = assert!(size_of::<Cell>() == 8);

impl Cell {
    #[inline]
    pub fn new(state: State, offset: u32, units: u32, link: u32) -> Self {
        Self { tag: units.min(HUGE) << KEY_BITS | key(state, offset), link }
    }

    /// Whether a block in `state` starts exactly at `offset`, which lies in this cell.
    #[inline]
    pub fn is(self, state: State, offset: u32) -> bool {
        self.tag & ((1 << KEY_BITS) - 1) == key(state, offset)
    }

    #[inline]
    pub fn units(self) -> u32 {
        self.tag >> KEY_BITS
    }

    pub fn state(self) -> State {
        [State::Empty, State::Live, State::Cached, State::Pending][self.tag as usize & 3]
    }

    /// The offset at which the block starts. `index` is the cell's position, and each cell covers `1 <<
    /// shift` units.
    pub fn offset(self, index: usize, shift: u32) -> u32 {
        (index as u32) << shift | (self.tag >> STATE_BITS) & ((1 << shift) - 1)
    }
}

#[inline]
fn key(state: State, offset: u32) -> u32 {
    (offset << STATE_BITS | state as u32) & ((1 << KEY_BITS) - 1)
}
