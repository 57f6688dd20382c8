//! Recursion that serves as a loop. No stack recurs in it, so it has no series and is never walked, but each
//! block's stack says at which depth it was made.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::claims::Claim;
use super::context::Context;
use super::history::total;
use super::piles::MIN_RISES;
use super::standing::is_users_file;
use super::{Finding, Steps};
use vramtrace_capture::{Call, Capture, Holder, OriginId, Root};

/// If each level of a recursion keeps a part of a leak, measures it by levels and names the level's variable.
pub fn explain(context: &Context, claims: &[&Claim], finding: &mut Finding) {
    let capture = context.capture;
    let Some(recursive) = recursive_call(capture, claims.iter().map(|claim| claim.origin)) else { return };
    let mut by_depth = BTreeMap::<usize, u64>::new();
    for claim in claims {
        let depth = calls(capture, claim.origin).filter(|&call| call == recursive).count();
        let bytes = by_depth.entry(depth).or_default();
        *bytes = bytes.saturating_add(claim.amount.bytes);
    }
    let (Some(first), Some(last)) = (by_depth.keys().next(), by_depth.keys().next_back()) else { return };
    if by_depth.len() < MIN_RISES as usize || last - first >= by_depth.len() {
        return;
    }
    let count = by_depth.len() as u64;
    // The deepest level was still at work, and has its temporaries.
    by_depth.pop_last();
    finding.bytes_per_step = Some(total(by_depth.into_values()) / (count - 1));
    finding.growing = Some(Steps {
        count,
        file: recursive.file.clone(),
        line: recursive.line,
        function: Some(recursive.function.clone()),
        ..Steps::default()
    });
    if finding.holder.is_none()
        && claims.iter().all(|claim| claim.holding.is_none())
        && let Some(site) = context.stacks.call(claims[0].origin)
        && (&site.file, &site.function) == (&recursive.file, &recursive.function)
        && let Some(variable) = site.source.as_deref().and_then(assigned)
    {
        let root = Root::Local { function: site.function.clone(), name: variable.into() };
        finding.set_holder(Holder { root, steps: Vec::new() }, Some(0));
    }
}

/// At how many levels of one recursion some origins are.
pub fn depth(capture: &Capture, origins: impl Iterator<Item = OriginId> + Clone) -> u64 {
    let Some(recursive) = recursive_call(capture, origins.clone()) else { return 0 };
    let depths = origins.map(|origin| calls(capture, origin).filter(|&call| call == recursive).count());
    depths.collect::<BTreeSet<_>>().len() as u64
}

fn calls(capture: &Capture, origin: OriginId) -> impl Iterator<Item = &Call> {
    capture.frames_of(capture.origin(origin).python).flat_map(|frame| &frame.calls)
}

/// The user's call that is most often on the deepest stack.
fn recursive_call(capture: &Capture, origins: impl Iterator<Item = OriginId>) -> Option<&Call> {
    let deepest = origins.max_by_key(|&id| calls(capture, id).count())?;
    let is_users = |file| is_users_file(file, &capture.process.user_packages);
    let own = || calls(capture, deepest).filter(|call| call.file.as_deref().is_some_and(is_users));
    let mut times = FxHashMap::<&Call, usize>::default();
    own().for_each(|call| *times.entry(call).or_default() += 1);
    own().max_by_key(|call| times[call])
}

/// The plain variable in which a line leaves its tensor.
fn assigned(source: &str) -> Option<&str> {
    let (target, value) = source.split_once(" = ")?;
    let is_name = target.chars().all(|c| c.is_alphanumeric() || c == '_');
    (is_name && ![".item()", ".cpu()", ".tolist()"].iter().any(|end| value.contains(end))).then_some(target)
}
