//! The objects that the cycle collector tracks, frozen ones too, numbered in the order of their addresses.
//!
//! They are read from the collector's own lists. `gc.get_objects()` would call the program's audit hooks, leave out
//! what is frozen, and take a reference to each.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::object::{Object, api};
use crate::memory::{Memory, WORD};

/// An object's header in its list: the next header and the previous one, with flags in their low bits.
const HEADER: usize = 2 * WORD;
const FLAGS: usize = 3;
/// A list's head is followed by two counts.
const GENERATION: usize = 3 * WORD;
/// The heads are within this many words of the start of the interpreter's state.
const SEARCHED_WORDS: usize = 1 << 13;

/// Objects are aligned to this, so one bit stands for so many bytes.
const GRAIN: usize = 16;
const REGION_WORDS: usize = 256;
const REGION: usize = REGION_WORDS * 64 * GRAIN;

/// A bit for each address at which an object is, and how many objects come before each word of those bits.
struct Region {
    number: usize,
    bits: [u64; REGION_WORDS],
    before: [u32; REGION_WORDS],
}

pub struct Tracked {
    regions: Vec<Region>,
    places: FxHashMap<usize, usize>,
    latest: Cell<usize>,
    count: u32,
}

impl Tracked {
    /// `None` if the collector's lists cannot be found.
    ///
    /// # Safety
    /// The GIL is held, and no Python code runs while the result is in use.
    pub unsafe fn read(memory: &mut Memory) -> Option<Self> {
        let mut all =
            Self { regions: Vec::new(), places: FxHashMap::default(), latest: Cell::new(0), count: 0 };
        // SAFETY: the caller's promise.
        for head in find_heads(memory, unsafe { (api().PyInterpreterState_Main)() } as usize)? {
            // SAFETY: each list is a ring, which changes only under the GIL.
            let next = |header: usize| unsafe { (header as *const usize).read() } & !FLAGS;
            let headers = std::iter::successors(Some(next(head)), |&header| Some(next(header)));
            headers.take_while(|&header| header != head).for_each(|header| all.insert(header + HEADER));
        }
        for region in &mut all.regions {
            for (before, bits) in region.before.iter_mut().zip(region.bits) {
                *before = all.count;
                all.count = all.count.checked_add(bits.count_ones()).filter(|&count| count < 1 << 30)?;
            }
        }
        Some(all)
    }

    #[inline]
    fn place(&self, address: usize) -> Option<usize> {
        if self.regions.get(self.latest.get()).is_none_or(|region| region.number != address / REGION) {
            self.latest.set(*self.places.get(&(address / REGION))?);
        }
        Some(self.latest.get())
    }

    #[inline]
    fn insert(&mut self, address: usize) {
        let place = self.place(address).unwrap_or_else(|| {
            self.regions.push(Region { number: address / REGION, bits: [0; _], before: [0; _] });
            *self.places.entry(address / REGION).or_insert(self.regions.len() - 1)
        });
        let grain = address % REGION / GRAIN;
        self.regions[place].bits[grain / 64] |= u64::from(address.is_multiple_of(GRAIN)) << (grain % 64);
    }

    pub fn len(&self) -> u32 {
        self.count
    }

    /// The number of the object at an address. Any address may be given.
    #[inline]
    pub fn number(&self, address: usize) -> Option<u32> {
        let (region, grain) = (&self.regions[self.place(address)?], address % REGION / GRAIN);
        let (bits, bit) = (region.bits[grain / 64], 1 << (grain % 64));
        (bits & bit != 0 && address.is_multiple_of(GRAIN))
            .then(|| region.before[grain / 64] + (bits & (bit - 1)).count_ones())
    }

    /// In the order of their numbers.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        let words = self.regions.iter().flat_map(|region| {
            (0..REGION_WORDS).map(move |word| (region.number * REGION + word * 64 * GRAIN, region.bits[word]))
        });
        words.flat_map(|(start, bits)| {
            let left = std::iter::successors(Some(bits), |&bits| Some(bits & bits.wrapping_sub(1)));
            let addresses = left
                .take_while(|&bits| bits != 0)
                .map(move |bits| start + bits.trailing_zeros() as usize * GRAIN);
            // SAFETY: each was in the collector's lists.
            addresses.filter_map(|address| unsafe { Object::at(address as _) })
        })
    }
}

/// The three generations lie side by side, and the frozen objects' list comes just after them. Their place differs
/// even between patch releases, so they are known by their shape.
fn find_heads(memory: &mut Memory, interpreter: usize) -> Option<[usize; 4]> {
    let mut places = (0..SEARCHED_WORDS).map(|word| interpreter + word * WORD);
    places.find_map(|first| {
        let [young, middle, old] = [0, 1, 2].map(|generation| first + generation * GENERATION);
        [young, middle, old].into_iter().all(|head| is_head(memory, head)).then_some(())?;
        let frozen =
            [0, WORD].map(|gap| old + GENERATION + gap).into_iter().find(|&head| is_head(memory, head))?;
        Some([young, middle, old, frozen])
    })
}

fn is_head(memory: &mut Memory, head: usize) -> bool {
    let mut link = |header: usize, word| memory.field(header, word).map_or(0, |link| link & !FLAGS);
    let (next, previous) = (link(head, 0), link(head, 1));
    link(next, 1) == head
        && link(previous, 0) == head
        && (next == head
            || memory.field(next + HEADER, 1).is_some_and(|class| Object::checked(memory, class).is_some()))
}
