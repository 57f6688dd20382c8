//! A set of integers, kept as disjoint ranges.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Ranges {
    ends_by_start: BTreeMap<u64, u64>,
}

impl Ranges {
    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let before_end = self.ends_by_start.range(..range.end).rev();
        let overlapping = before_end.take_while(|(_, end)| **end > range.start);
        let mut parts: Vec<_> =
            overlapping.map(|(start, end)| range.start.max(*start)..range.end.min(*end)).collect();
        parts.reverse();
        parts
    }

    /// Adds a range, and returns how many of its integers were new.
    pub fn insert(&mut self, range: Range<u64>) -> u64 {
        let (mut start, mut end, mut known) = (range.start, range.end, 0);
        while let Some((&from, &to)) =
            self.ends_by_start.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            self.ends_by_start.remove(&from);
            known += to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.ends_by_start.insert(start, end);
        end - start - known
    }

    /// Removes a range, and returns how many of its integers were in the set.
    pub fn remove(&mut self, range: Range<u64>) -> u64 {
        let parts = self.within(range);
        for part in &parts {
            let (&start, &end) =
                self.ends_by_start.range(..=part.start).next_back().expect("it holds the part");
            self.ends_by_start.remove(&start);
            let rest = [(start, part.start), (part.end, end)];
            self.ends_by_start.extend(rest.into_iter().filter(|(start, end)| start < end));
        }
        parts.iter().map(|part| part.end - part.start).sum()
    }
}
