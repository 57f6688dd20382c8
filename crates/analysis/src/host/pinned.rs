//! PyTorch's cache of pinned memory. It never gives a block back, so only a walk can tell which blocks tensors hold.

use vramtrace_capture::{Kind, WalkReason, total};

use super::sources::Sources;
use crate::Verdict;
use crate::claims::Claim;
use crate::context::Context;
use crate::libraries::PINNED_CACHE;
use crate::piles::MIN_RISES;

/// Gives the cache every block that the program's latest walks did not find in a tensor.
pub fn revise(context: &Context, sources: &Sources, claims: &mut [Claim]) {
    let walks = &context.capture.walks;
    let latest = walks.iter().rposition(|walk| walk.reason != WalkReason::Exit).unwrap_or(0);
    for claim in claims {
        if context.capture.origin(claim.origin).space.kind != Kind::Pinned || !sources.is_torch(claim.origin)
        {
            continue;
        }
        let is_held = walks[latest..].iter().any(|walk| {
            let own = || walk.holdings.iter().filter(|holding| holding.origin == claim.origin);
            let held = total(own().filter(|holding| holding.holder.is_some()).map(|holding| holding.blocks));
            let least = if claim.growing.is_some() { MIN_RISES } else { 1 };
            held >= least && 2 * held > total(own().map(|holding| holding.blocks))
        });
        if !is_held {
            *claim = Claim {
                verdict: Verdict::Library,
                growing: None,
                holding: None,
                library: Some(&PINNED_CACHE),
                ..*claim
            };
        }
    }
}
