//! The blocks of one stream in one range of sizes. Quick lists, which are free lists by size class, come
//! before a heap.

use std::collections::BTreeMap;

use super::cell::{Cell, HUGE, State};
use super::device::Block;
use super::heap::Heap;
use super::size::{self, CELL_SHIFTS, CLASSES, MIB};
use super::space::Space;

/// Ends a quick list. It lies past every cell.
const END: u32 = u32::MAX;
/// A block at least this large gets the best fit among all free memory, since its place decides how much
/// memory the run needs. Otherwise the layout would drift from step to step, and a loop of fixed shapes would
/// sometimes grow.
const MIN_BEST_FIT_UNITS: u32 = MIB / 8;

/// A block of a tier, in units.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub state: State,
    pub offset: u32,
    pub units: u32,
    pub link: u32,
}

pub struct Tier<M> {
    cells: Vec<Cell>,
    cell_shift: u32,
    /// A bit for each quick list that may hold something.
    filled_lists: [u64; CLASSES / 64],
    /// Freed blocks wait here unmerged, newest first, for the next request of their class.
    quick_lists: [u32; CLASSES],
    huge_sizes: BTreeMap<u32, u32>,
    pub space: Space<M>,
    pub heap: Heap,
}

impl<M> Tier<M> {
    pub fn new(index: usize) -> Self {
        Self {
            cells: Vec::new(),
            cell_shift: CELL_SHIFTS[index],
            filled_lists: [0; CLASSES / 64],
            quick_lists: [END; CLASSES],
            huge_sizes: BTreeMap::new(),
            space: Space::new(),
            heap: Heap::new(CELL_SHIFTS[index]),
        }
    }

    /// Finds room in mapped memory. The caller must then call [`make_live`](Self::make_live).
    #[inline(always)]
    pub fn take(&mut self, units: u32) -> Option<u32> {
        let list = &mut self.quick_lists[usize::from(size::class(units))];
        let offset = *list;
        match self.cells.get((offset >> self.cell_shift) as usize) {
            Some(cell) if size::interchangeable(cell.units(), units) => {
                *list = cell.link;
                Some(offset)
            }
            _ => self.take_from_heap(units),
        }
    }

    #[inline(never)]
    fn take_from_heap(&mut self, units: u32) -> Option<u32> {
        let units = size::padded(units);
        if units < MIN_BEST_FIT_UNITS
            && let Some(offset) = self.heap.take(units).or_else(|| self.heap.take_from_tail(units))
        {
            return Some(offset);
        }
        self.flush();
        let heap = &mut self.heap;
        let offset = heap.take(units).or_else(|| heap.take_from_tail(units));
        let offset = offset.or_else(|| heap.take_exhaustively(units))?;
        if units >= HUGE {
            self.huge_sizes.insert(offset, units);
        }
        Some(offset)
    }

    /// Turns the room that [`take`](Self::take) returned into a live block, and returns its address.
    #[inline(always)]
    pub fn make_live(&mut self, offset: u32, units: u32, ticket: impl FnOnce(u64) -> u32) -> u64 {
        let address = self.space.address(offset);
        let cell = self.cell(offset);
        *cell = Cell::new(State::Live, offset, units, 0);
        cell.link = ticket(address);
        address
    }

    /// The fast path of a free: caches the live block at `address`, and returns its units and ticket. `None`
    /// means that nothing has changed, and does not mean that the address is bad.
    #[inline(always)]
    pub fn cache(&mut self, address: u64) -> Option<(u32, u32)> {
        let offset = self.space.quick_offset(address)?;
        let cell = *self.cells.get((offset >> self.cell_shift) as usize)?;
        if !cell.is(State::Live, offset) || cell.units() == HUGE {
            return None;
        }
        self.push(offset, cell.units());
        Some((cell.units(), cell.link))
    }

    #[inline(always)]
    fn push(&mut self, offset: u32, units: u32) {
        let class = usize::from(size::class(units));
        let next = self.quick_lists[class];
        *self.cell(offset) = Cell::new(State::Cached, offset, units, next);
        self.quick_lists[class] = offset;
        self.filled_lists[class / 64] |= 1 << (class % 64);
    }

    /// Makes a live or pending block reusable.
    pub fn recycle(&mut self, offset: u32, units: u32) {
        if units < HUGE {
            return self.push(offset, units);
        }
        self.huge_sizes.remove(&offset);
        *self.cell(offset) = Cell::default();
        self.heap.insert(offset..offset + units);
    }

    pub fn make_pending(&mut self, offset: u32, units: u32) {
        *self.cell(offset) = Cell::new(State::Pending, offset, units, 0);
    }

    /// Empties the quick lists into the heap.
    #[inline]
    pub fn flush(&mut self) {
        for word in 0..self.filled_lists.len() {
            let mut lists = std::mem::take(&mut self.filled_lists[word]);
            while lists != 0 {
                let class = word * 64 + lists.trailing_zeros() as usize;
                lists &= lists - 1;
                let mut offset = std::mem::replace(&mut self.quick_lists[class], END);
                while offset != END {
                    let cell = std::mem::take(self.cell(offset));
                    self.heap.insert(offset..offset + size::padded(cell.units()));
                    offset = cell.link;
                }
            }
        }
    }

    /// The bytes of the chunks that no block touches.
    pub fn free_chunk_bytes(&mut self) -> u64 {
        self.flush();
        let in_span = |span: std::ops::Range<u32>| {
            let chunks = self.space.chunks.range(span.clone());
            chunks.filter(move |(offset, chunk)| *offset + chunk.units <= span.end)
        };
        self.heap.spans().flat_map(in_span).map(|(_, chunk)| size::bytes(chunk.units)).sum()
    }

    /// Hands new physical memory to the heap.
    pub fn add_chunk(&mut self, offset: u32, units: u32, memory: M) {
        let end = offset + units;
        self.cells.resize(self.cells.len().max((end >> self.cell_shift) as usize), Cell::default());
        self.space.add_chunk(offset, units, memory);
        self.heap.cover(end);
        self.heap.insert(offset..end);
        self.heap.set_top(self.space.top());
    }

    #[inline]
    fn cell(&mut self, offset: u32) -> &mut Cell {
        &mut self.cells[(offset >> self.cell_shift) as usize]
    }

    fn entry(&self, index: usize) -> Option<Entry> {
        let cell = self.cells[index];
        let offset = cell.offset(index, self.cell_shift);
        let units = if cell.units() == HUGE { self.huge_sizes[&offset] } else { cell.units() };
        (cell.state() != State::Empty).then_some(Entry {
            state: cell.state(),
            offset,
            units,
            link: cell.link,
        })
    }

    /// The live block that holds the unit at `offset`.
    pub fn live_entry_at(&self, offset: u32) -> Option<Entry> {
        let cells = self.cells.len().min((offset >> self.cell_shift) as usize + 1);
        let entry = (0..cells).rev().filter_map(|index| self.entry(index)).find(|e| e.offset <= offset)?;
        (entry.state == State::Live && offset - entry.offset < entry.units).then_some(entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let cells_of =
            |offset: u32, units: u32| offset >> self.cell_shift..(offset + units) >> self.cell_shift;
        let cells = self.space.chunks.iter().flat_map(move |(&offset, chunk)| cells_of(offset, chunk.units));
        cells.filter_map(|index| self.entry(index as usize))
    }

    pub fn block(&self, entry: Entry) -> Block {
        Block {
            address: self.space.address(entry.offset),
            bytes: size::bytes(entry.units),
            ticket: entry.link,
        }
    }

    /// Checks that the quick lists hold exactly the cached blocks.
    pub fn validate_lists(&self) -> Result<(), String> {
        let mut unlisted = self.entries().filter(|entry| entry.state == State::Cached).count();
        for (class, mut offset) in self.quick_lists.into_iter().enumerate() {
            while offset != END {
                let cell = self.cells[(offset >> self.cell_shift) as usize];
                let marked = self.filled_lists[class / 64] >> (class % 64) & 1 == 1;
                let belongs =
                    cell.is(State::Cached, offset) && usize::from(size::class(cell.units())) == class;
                if !marked || !belongs || unlisted == 0 {
                    return Err(format!("the block at offset {offset} should not be on quick list {class}"));
                }
                (offset, unlisted) = (cell.link, unlisted - 1);
            }
        }
        if unlisted == 0 { Ok(()) } else { Err(format!("{unlisted} cached blocks are on no quick list")) }
    }
}
