//! Gives each origin's memory a verdict and a holder.

use super::Verdict;
use super::context::Context;
use super::history::{Levels, level_in, levels_of_blocks};
use super::holders::Portion;
use super::libraries::{self, Library};
use super::piles::is_judged_alone;
use super::stacks::Amount;
use super::verdicts::{Growing, Reason};
use vramtrace_capture::{AttachMode, Ending, Holder, Holding, OriginId, Root};

/// A part of one origin's memory. Claims with one holder and one reason make a finding.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub origin: OriginId,
    pub verdict: Verdict,
    pub amount: Amount,
    /// The part of the origin's memory that this is, from 0 to 1.
    pub part: f64,
    pub growing: Option<Growing>,
    pub holding: Option<&'a Holding>,
    pub library: Option<&'static Library>,
}

pub fn claims<'a>(context: &Context<'a>) -> Vec<Claim<'a>> {
    let capture = context.capture;
    let process = &capture.process;
    let frees_for_itself = !context.is_python && process.way != AttachMode::Snapshot;
    let at_exit: Levels = match process.ending {
        Ending::Exited if frees_for_itself => levels_of_blocks(&capture.blocks),
        _ => Vec::new(),
    };
    let mut origins: Vec<OriginId> = context.now.iter().chain(&at_exit).map(|&(origin, _)| origin).collect();
    origins.extend(context.growing.keys());
    origins.extend(
        capture.walks.iter().flat_map(|walk| &walk.holdings).filter(|h| h.is_garbage()).map(|h| h.origin),
    );
    origins.sort_unstable();
    origins.dedup();

    let mut claims = Vec::new();
    origins.retain(|&origin| is_judged_alone(capture.origin(origin).space.kind));
    for origin in origins {
        let from = claims.len();
        judge(context, origin, level_in(&at_exit, origin), &mut claims);
        let whole: f64 = claims[from..].iter().map(|claim| claim.amount.bytes as f64).sum();
        claims[from..].iter_mut().for_each(|claim| claim.part = claim.amount.bytes as f64 / whole);
    }
    name_caches(context, &mut claims);
    claims
}

/// Gives what no Python object holds to the cache of PyTorch's that made it.
pub fn name_caches(context: &Context, claims: &mut [Claim]) {
    let is_bare_tensor = |path: &Holder| matches!(&path.root, Root::Native { class } if class == "tensor");
    let is_nameless = |claim: &Claim| {
        claim.library.is_none()
            && claim.holding.is_some_and(|held| held.holder.as_ref().is_none_or(is_bare_tensor))
    };
    let mut growing = Vec::new();
    for claim in claims.iter_mut().filter(|claim| is_nameless(claim)) {
        claim.library = libraries::cache_of(context.capture, claim.origin);
        match claim.library {
            Some(cache) if claim.verdict == Verdict::Leak => {
                growing.push((claim.growing.map(|it| it.unit), cache))
            }
            Some(_) => claim.verdict = Verdict::Library,
            None => {}
        }
    }
    // A cached tensor's graph keeps what it was made from. Those tensors show, but the way to them does not.
    for claim in claims.iter_mut().filter(|claim| claim.verdict == Verdict::Leak && is_nameless(claim)) {
        let unit = claim.growing.map(|growing| growing.unit);
        let is_seen = claim.holding.is_some_and(|holding| holding.holder.is_some());
        claim.library = growing.iter().find(|(own, _)| is_seen && *own == unit).map(|&(_, cache)| cache);
    }
}

fn judge<'a>(context: &Context<'a>, origin: OriginId, at_exit: Amount, claims: &mut Vec<Claim<'a>>) {
    let library = context.libraries.of(origin);
    let growing =
        context.growing.get(&origin).copied().filter(|it| it.is_leak() || is_notable(context, origin, it));
    let now = level_in(&context.now, origin);
    let mut level =
        growing.filter(|it| !context.is_present(origin, it)).map_or(now, |growing| growing.amount);
    let mut claim = |verdict, growing, portions: Vec<Portion<'a>>| {
        let portions = portions.into_iter().filter(|(_, amount)| amount.bytes > 0);
        claims.extend(portions.map(|(holding, amount)| Claim {
            origin,
            verdict,
            amount,
            part: 1.0,
            growing,
            holding,
            library,
        }));
    };

    if let Some(library) = library {
        let verdict = if growing.is_some_and(|it| it.is_leak()) && library.if_growing.is_some() {
            Verdict::Leak
        } else {
            Verdict::Library
        };
        return claim(verdict, growing, vec![(None, if level.bytes > 0 { level } else { at_exit })]);
    }
    if let Some(garbage) = context.holders.garbage(origin)
        && (growing.is_none() || garbage.holding.bytes >= garbage.reachable.bytes)
    {
        // The collector may just have run. Then the figure is the most that any step left to it.
        let reachable = least(garbage.reachable, lowest(context, origin, level));
        let most = context.history.row([origin]).into_iter().max_by_key(|level| level.bytes);
        let waiting =
            less(if level.bytes > reachable.bytes { level } else { most.unwrap_or(level) }, reachable);
        claim(Verdict::Garbage, growing, vec![(Some(garbage.holding), waiting)]);
        level = least(level, reachable);
    } else if let Some(pile) = growing {
        claim(pile.reason.verdict(), growing, context.holders.growing(origin, level));
        if context.is_present(origin, &pile) {
            return;
        }
        level = now;
    }
    if at_exit.bytes > 0 {
        claim(Verdict::Unfreed, None, vec![(None, at_exit)]);
        level = less(level, at_exit);
    }
    claim(Verdict::Steady, None, context.holders.at(origin, level, context.now_event));
}

/// Whether a gathered pile is worth naming as that. Weights and saved activations are used by their nature, and
/// what was released matters only for the peak.
fn is_notable(context: &Context, origin: OriginId, growing: &Growing) -> bool {
    const PART_OF_PEAK: u64 = 20;
    let device = context.capture.origin(origin).space.device;
    let peak =
        context.capture.devices.iter().find(|it| it.index == device).map_or(0, |it| it.peak_live_bytes);
    let is_present = context.is_present(origin, growing) && growing.reason != Reason::Released;
    context.holders.fullest(origin).is_none_or(|holding| holding.role.is_none())
        && context.libraries.of(origin).is_none()
        && (is_present || growing.amount.bytes >= peak / PART_OF_PEAK)
}

/// The least that an origin held between steps: a walk's reachable blocks beyond that were the step's own.
fn lowest(context: &Context, origin: OriginId, level: Amount) -> Amount {
    context.history.row([origin]).into_iter().fold(level, least)
}

fn least(a: Amount, b: Amount) -> Amount {
    if a.bytes <= b.bytes { a } else { b }
}

fn less(from: Amount, taken: Amount) -> Amount {
    Amount { bytes: from.bytes.saturating_sub(taken.bytes), blocks: from.blocks.saturating_sub(taken.blocks) }
}
