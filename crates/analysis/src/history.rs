//! A series turned to be read by origin. Most origins seldom change, so it stays sparse.

use rustc_hash::FxHashMap;

use super::stacks::Amount;
pub use vramtrace_capture::total;
use vramtrace_capture::{Block, Level, OriginId, Sample};

/// What each origin holds at one moment, in order of origin. Empty ones are left out.
pub type Levels = Vec<(OriginId, Amount)>;

pub struct History<'a> {
    pub samples: &'a [Sample],
    changes: FxHashMap<OriginId, Vec<(usize, Amount)>>,
}

impl<'a> History<'a> {
    pub fn new(samples: &'a [Sample]) -> Self {
        let mut changes = FxHashMap::<_, Vec<_>>::default();
        for (at, sample) in samples.iter().enumerate() {
            for level in &sample.changes {
                changes.entry(level.origin).or_default().push((at, amount(level)));
            }
        }
        Self { samples, changes }
    }

    /// The samples up to a loop's last allocation, after which a program may only let go.
    pub fn until(samples: &'a [Sample], end: u64) -> Self {
        Self::new(&samples[..samples.partition_point(|sample| sample.event <= end.saturating_add(1))])
    }

    /// The origins that hold more bytes at the last sample than at some other.
    pub fn risen(&self) -> Vec<OriginId> {
        let risen = self.changes.iter().filter(|(_, changes)| {
            let last = changes[changes.len() - 1].1.bytes;
            last > 0 && (changes[0].0 > 0 || changes.iter().any(|(_, level)| level.bytes < last))
        });
        let mut risen: Vec<_> = risen.map(|(&origin, _)| origin).collect();
        risen.sort_unstable();
        risen
    }

    /// Calls `visit` with each range of samples through which an origin held one amount.
    pub fn each_stretch(&self, origin: OriginId, mut visit: impl FnMut(std::ops::Range<usize>, Amount)) {
        let changes = self.changes.get(&origin).map_or(&[][..], Vec::as_slice);
        for (index, &(from, level)) in changes.iter().enumerate() {
            visit(from..changes.get(index + 1).map_or(self.samples.len(), |next| next.0), level);
        }
    }

    /// What some origins hold together, at every sample.
    pub fn row(&self, origins: impl IntoIterator<Item = OriginId>) -> Vec<Amount> {
        let mut row = vec![Amount::default(); self.samples.len()];
        for origin in origins {
            self.each_stretch(origin, |range, level| row[range].iter_mut().for_each(|sum| *sum += level));
        }
        row
    }

    pub fn at(&self, origin: OriginId, sample: usize) -> Amount {
        let changes = self.changes.get(&origin).map_or(&[][..], Vec::as_slice);
        changes[..changes.partition_point(|&(at, _)| at <= sample)].last().map(|c| c.1).unwrap_or_default()
    }

    pub fn last(&self, origin: OriginId) -> Amount {
        self.at(origin, usize::MAX)
    }

    pub fn final_levels(&self) -> Levels {
        sum_by_origin(self.changes.iter().map(|(&origin, changes)| (origin, changes[changes.len() - 1].1)))
    }
}

fn amount(level: &Level) -> Amount {
    Amount { bytes: level.bytes, blocks: level.blocks }
}

pub fn levels_of(levels: &[Level]) -> Levels {
    sum_by_origin(levels.iter().map(|level| (level.origin, amount(level))))
}

pub fn levels_of_blocks(blocks: &[Block]) -> Levels {
    sum_by_origin(blocks.iter().map(|block| (block.origin, Amount { bytes: block.size, blocks: 1 })))
}

pub fn sum_by_origin(amounts: impl Iterator<Item = (OriginId, Amount)>) -> Levels {
    let mut sums = FxHashMap::<OriginId, Amount>::default();
    for (origin, amount) in amounts {
        *sums.entry(origin).or_default() += amount;
    }
    let mut levels: Levels = sums.into_iter().filter(|(_, amount)| amount.bytes > 0).collect();
    levels.sort_unstable_by_key(|&(origin, _)| origin);
    levels
}

pub fn level_in(levels: &Levels, origin: OriginId) -> Amount {
    levels.binary_search_by_key(&origin, |&(origin, _)| origin).map(|at| levels[at].1).unwrap_or_default()
}

/// `value * part / whole`, without overflow.
pub fn share(value: u64, part: u64, whole: u64) -> u64 {
    (u128::from(value) * u128::from(part) / u128::from(whole.max(1))).try_into().unwrap_or(u64::MAX)
}
