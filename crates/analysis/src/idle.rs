//! Memory that is held, but that no operator has touched for most of the run.

use vramtrace_capture::{Capture, OriginId, Role, fact, total};

use super::Verdict;
use super::claims::Claim;
use super::context::Context;

/// Whether most of a finding's memory is idle.
pub fn is_idle(context: &Context, claims: &[&Claim]) -> bool {
    let is_idle = |claim: &&&Claim| {
        let is_saved = claim.holding.is_some_and(|holding| holding.role == Some(Role::Activation));
        claim.verdict == Verdict::Steady && !is_saved && has_rested(context, claim.origin)
    };
    let bytes = |claim: &&Claim| claim.amount.bytes;
    total(claims.iter().filter(is_idle).map(bytes)) > total(claims.iter().map(bytes)) / 2
        && context.is_judged()
        && shows_all_reads(context.capture)
}

fn has_rested(context: &Context, origin: OriginId) -> bool {
    let Some(reads) = context.capture.lives_of(origin).and_then(|lives| lives.reads.as_ref()) else {
        return false;
    };
    let run = context.loops[context.loops.run].span.end;
    context.capture.usage[origin.0 as usize].last <= reads.rest.start
        && reads.rest.end.min(run).saturating_sub(reads.rest.start) > run / 2
}

/// Compiled kernels and the replays of CUDA graphs read tensors with no operator.
pub fn shows_all_reads(capture: &Capture) -> bool {
    let mut files =
        capture.frames.iter().flat_map(|frame| &frame.calls).filter_map(|call| call.file.as_deref());
    !capture.process.facts.contains_key(fact::CUDA_GRAPHS)
        && !files.any(|file| file.contains(super::libraries::frames::COMPILER))
}
