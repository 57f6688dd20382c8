//! Recognises a native stack whichever way PyTorch's dispatcher took.
//!
//! While operators are watched, the dispatcher calls each kernel through a frame or two more. That is our doing, so it
//! must not give the program's allocation a second origin.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use vramtrace_capture::{Chain, ChainId, FrameId};

/// The library that has the dispatcher.
pub const LIBRARY: &str = "libtorch_cpu";

/// A new stack is compared with this many others at most.
const MOST_ALIKE: usize = 256;
/// How many frames the direct way and the watched way have. A kernel that ends in a tail call joins two dispatches.
const DETOURS: [(usize, usize); 5] = [(1, 2), (1, 3), (2, 4), (2, 5), (2, 6)];

/// The chains that pass through the dispatcher's library, by a hash of their other frames.
#[derive(Default)]
pub struct Dispatched(FxHashMap<u64, Vec<ChainId>>);

impl Dispatched {
    /// The chain that `frames` are another way through. If there is none, they are remembered as the next of `chains`.
    pub fn find_or_add(
        &mut self,
        chains: &[Chain],
        frames: &[FrameId],
        is_in_library: impl Fn(FrameId) -> bool,
    ) -> Option<ChainId> {
        frames.iter().find(|&&id| is_in_library(id))?;
        let mut hasher = FxHasher::default();
        frames.iter().filter(|&&id| !is_in_library(id)).for_each(|id| id.hash(&mut hasher));
        let alike = self.0.entry(hasher.finish()).or_default();
        let found = alike.iter().copied().find(|id| differ_by_detours(&chains[id.0 as usize].frames, frames));
        if found.is_none() && alike.len() < MOST_ALIKE {
            alike.push(ChainId(chains.len() as u32));
        }
        found
    }
}

fn differ_by_detours(mut a: &[FrameId], mut b: &[FrameId]) -> bool {
    loop {
        let common = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        (a, b) = (&a[common..], &b[common..]);
        if a.is_empty() || b.is_empty() {
            return a.len() == b.len();
        }
        let mut either_way = DETOURS.iter().flat_map(|&(direct, watched)| [(direct, watched), (watched, direct)]);
        match either_way.find(|&(in_a, in_b)| a.get(in_a).is_some_and(|next| b.get(in_b) == Some(next))) {
            Some((in_a, in_b)) => (a, b) = (&a[in_a..], &b[in_b..]),
            None => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detours_are_the_same_stack_and_other_calls_are_not() {
        let ids = |ids: &[u32]| ids.iter().copied().map(FrameId).collect::<Vec<_>>();
        let direct = ids(&[1, 10, 2, 20, 3]);
        assert!(differ_by_detours(&direct, &ids(&[1, 11, 12, 2, 21, 22, 23, 3])));
        assert!(differ_by_detours(&ids(&[1, 11, 12, 2, 20, 3]), &ids(&[1, 10, 2, 21, 22, 3])));
        assert!(!differ_by_detours(&direct, &ids(&[1, 10, 4, 20, 3])));
        assert!(!differ_by_detours(&direct, &ids(&[1, 11, 12, 4, 20, 3])));
        assert!(!differ_by_detours(&direct, &ids(&[1, 10, 2, 20, 3, 5])));
    }
}
