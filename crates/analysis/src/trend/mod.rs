//! Whether a run of levels kept growing, and how fast.

use super::stacks::Amount;

/// Fewer rises than this cannot be told from warm-up.
pub const MIN_RISES: usize = 4;
/// The fewest samples that can show that many rises.
pub const MIN_SAMPLES: usize = MIN_RISES + 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub bytes_per_pass: f64,
    /// The last pass before it began; 0 if it was already under way at the first sample.
    pub since: u64,
}

/// Growth in the number of blocks: what a leak nearly always is, and what varying shapes never are.
pub fn more_blocks(passes: &[u64], levels: &[Amount]) -> Option<Growth> {
    let blocks: Vec<u64> = levels.iter().map(|level| level.blocks).collect();
    let rises = lasting_rises(passes, &blocks)?;
    growth(passes, &levels.iter().map(|level| level.bytes).collect::<Vec<_>>(), &rises)
}

/// Growth in bytes, however many blocks hold them. Batches sorted by length do this too.
pub fn more_bytes(passes: &[u64], bytes: &[u64]) -> Option<Growth> {
    growth(passes, bytes, &lasting_rises(passes, bytes)?)
}

/// The samples at which the level rose for good, if it kept doing so.
fn lasting_rises(passes: &[u64], levels: &[u64]) -> Option<Vec<usize>> {
    let floor = floor(levels);
    let net = floor.last()? - floor[0];
    let mut high = 0;
    let falls = levels.iter().map(|&level| {
        high = high.max(level);
        high - level
    });
    let deepest_fall = falls.max()?;
    // Memory that is released now and then has a floor that climbs through its last cycle. That proves nothing,
    // unless it has climbed far higher than it ever fell.
    let towers = net / 2 > deepest_fall || deepest_fall == 0;
    let rises_before = |end: usize| {
        let rises: Vec<usize> = (1..end).filter(|&at| floor[at] > floor[at - 1]).collect();
        (rises.len() >= MIN_RISES && !levelled_off(&floor[..end], &rises)).then_some(rises)
    };
    let last_trough = (1..levels.len()).rfind(|&at| levels[at] < levels[at - 1]);
    if towers {
        let all = rises_before(levels.len())?;
        let recent = last_trough.filter(|&at| at >= levels.len() * 3 / 4);
        Some(recent.and_then(|at| rises_before(at + 1)).unwrap_or(all))
    } else {
        rises_before(last_trough.filter(|_| cycles_climb(passes, levels))? + 1)
    }
}

/// At each sample, what was never released again.
fn floor(levels: &[u64]) -> Vec<u64> {
    let mut floor = levels.to_vec();
    for at in (1..floor.len()).rev() {
        floor[at - 1] = floor[at - 1].min(floor[at]);
    }
    floor
}

/// Whether both troughs and peaks are higher in each fifth of the run than in the one before.
fn cycles_climb(passes: &[u64], levels: &[u64]) -> bool {
    const PARTS: usize = 5;
    if levels.len() < 3 * PARTS {
        return false;
    }
    let ranges: Vec<(u64, u64)> = (0..PARTS)
        .map(|part| &levels[part * levels.len() / PARTS..(part + 1) * levels.len() / PARTS])
        .map(|part| part.iter().fold((u64::MAX, 0), |(low, high), &level| (low.min(level), high.max(level))))
        .collect();
    // Samples that skip passes miss the true troughs, by up to one sample's rise.
    let skips = passes[1].saturating_sub(passes[0]) > 1;
    let missed = levels.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).max().filter(|_| skips);
    ranges.windows(2).all(|pair| pair[1].0 > pair[0].0 && pair[1].1 > pair[0].1)
        && ranges[PARTS - 1].0 - ranges[0].0 > missed.unwrap_or(0)
}

fn levelled_off(floor: &[u64], rises: &[usize]) -> bool {
    let (start, last) = (rises[0] - 1, floor.len() - 1);
    let longest_pause = rises.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1);
    let pause = last - rises[rises.len() - 1];
    if pause > 2 * longest_pause {
        return true;
    }
    // A cache that fills with random keys slows down long before it stops.
    let at = |thirds: usize| floor[start + (last - start) * thirds / 3];
    let [early, middle, late] = [0, 1, 2].map(|third| (at(third + 1) - at(third)) as f64);
    let recent = rises.iter().filter(|&&rise| rise > start + (last - start) / 3).count();
    let keeps_pace = late >= 0.75 * middle && recent >= 2 * MIN_RISES.min((last - start) / 4);
    late <= early / 3.0 && !keeps_pace
}

/// Measures from one rise to another, so that growth in stairs comes out exact.
fn growth(passes: &[u64], bytes: &[u64], rises: &[usize]) -> Option<Growth> {
    let floor = floor(bytes);
    let rate = |from: usize, to: usize| {
        (floor[to] - floor[from]) as f64 / passes[to].saturating_sub(passes[from]).max(1) as f64
    };
    let (first, middle, last) = (rises[0], rises[rises.len() / 2], rises[rises.len() - 1]);
    let warmed_up = rises.len() >= 2 * MIN_RISES && rate(first, middle) > 2.0 * rate(middle, last);
    let bytes_per_pass = rate(if warmed_up { middle } else { first }, last);
    let is_from_start = rises.windows(2).any(|pair| pair[1] - pair[0] >= first);
    let since = if is_from_start { 0 } else { passes[first - 1] };
    (bytes_per_pass > 0.0).then_some(Growth { bytes_per_pass, since })
}

#[cfg(test)]
mod tests;
