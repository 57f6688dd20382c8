//! Verdicts on the heap and on mappings. Their origins are judged in groups that have samples enough.

use std::collections::{BTreeMap, BTreeSet};

use super::sources::Sources;
use crate::claims::Claim;
use crate::context::Context;
use crate::history::{History, level_in, levels_of_blocks, total};
use crate::loops::LoopId;
use crate::piles::{MIN_RISES, levels};
use crate::stacks::{Amount, SiteKey};
use crate::{StepKind, Verdict};
use vramtrace_capture::{ChainId, Ending, Holding, Kind, OriginId, Step};

/// Less growth than this is in the noise of a sample, or is a buffer reaching its size.
const MIN_GROWTH: u64 = 256 << 10;
/// With no loop to go by, much of what a program builds looks like growth.
const MIN_GROWTH_WITHOUT_STEPS: u64 = 32 << 20;
const MIN_LIBRARY_BYTES: u64 = 1 << 20;
const MIN_GARBAGE_BYTES: u64 = 1 << 20;
const MIN_STEADY_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Library(&'static str),
    /// Autograd nodes and tensors' descriptions: a kept graph has a few from every line of the model.
    Torch,
    Site(SiteKey),
}

struct Judge<'a, 'b> {
    context: &'b Context<'a>,
    sources: &'b Sources<'a>,
    /// The leaks of blocks that are recorded exactly, largest first.
    tensor_leaks: Vec<(SiteKey, &'a Holding)>,
}

pub fn claims<'a>(context: &Context<'a>, sources: &Sources<'a>, others: &[Claim<'a>]) -> Vec<Claim<'a>> {
    let mut leaks: Vec<_> = others.iter().filter(|claim| claim.verdict == Verdict::Leak).collect();
    leaks.sort_by_key(|claim| std::cmp::Reverse(claim.amount.bytes));
    let named = leaks.into_iter().filter_map(|claim| {
        Some((context.stacks.key(claim.origin), claim.holding.filter(|holding| holding.holder.is_some())?))
    });
    let judge = Judge { context, sources, tensor_leaks: named.collect() };

    let mut claims = judge.garbage();
    let mut claimed: BTreeSet<_> = claims.iter().map(|claim| claim.origin).collect();
    let others = context.loops.outermost().filter(|&id| Some(id) != context.shown);
    for id in context.shown.into_iter().chain(others) {
        let found = judge.growing(id, &claimed);
        claimed.extend(found.iter().map(|claim| claim.origin));
        claims.extend(found);
    }
    let libraries_that_grow: Vec<_> = claims.iter().filter_map(|claim| claim.library).collect();
    let level = context.now.iter().map(|&(origin, _)| origin).filter(|origin| !claimed.contains(origin));
    for origins in judge.groups(level, false).into_values() {
        let library = sources.library(origins[0]);
        let (verdict, least) = match library {
            Some(library) if libraries_that_grow.contains(&library) => (Verdict::Library, 0),
            Some(_) => (Verdict::Library, MIN_LIBRARY_BYTES),
            None => (Verdict::Steady, MIN_STEADY_BYTES),
        };
        let amount = |origin| level_in(&context.now, origin);
        if total(origins.iter().map(|&origin| amount(origin).bytes)) >= least {
            claims.extend(origins.iter().map(|&origin| {
                let portions = context.holders.at(origin, amount(origin), context.now_event);
                let holding = largest_named(portions).filter(|_| library.is_none());
                Claim { origin, verdict, amount: amount(origin), part: 1.0, growing: None, holding, library }
            }));
        }
    }
    claims
}

impl<'a> Judge<'a, '_> {
    /// Leaves out what imports and the interpreter's own start allocate.
    fn groups(
        &self,
        origins: impl Iterator<Item = OriginId>,
        pools_torch: bool,
    ) -> BTreeMap<Group, Vec<OriginId>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for id in origins {
            let origin = self.context.capture.origin(id);
            if !origin.space.kind.is_on_heap() || self.sources.is_import(id) {
                continue;
            }
            let group = match self.sources.library(id) {
                // Room for generated code, of which a page or two is ever touched.
                Some(_) if origin.space.kind == Kind::Mapping => continue,
                Some(library) => Group::Library(library.name),
                None if pools_torch && self.sources.is_torch(id) => Group::Torch,
                None if self.context.is_python && origin.python == ChainId::NONE && !pools_torch => continue,
                None => Group::Site(self.context.stacks.key(id)),
            };
            groups.entry(group).or_default().push(id);
        }
        groups
    }

    /// Arrays and buffers that only cycles hold. The figure is the most that any step left to the collector.
    fn garbage(&self) -> Vec<Claim<'a>> {
        let context = self.context;
        let holdings = context.capture.walks.iter().flat_map(|walk| &walk.holdings);
        let origins: BTreeSet<_> =
            holdings.filter(|holding| holding.is_garbage()).map(|holding| holding.origin).collect();
        let claim = |origin| {
            let garbage =
                context.holders.garbage(origin).filter(|it| it.holding.bytes >= it.reachable.bytes)?;
            let most = context.history.row([origin]).into_iter().max_by_key(|level| level.bytes)?;
            let bytes = most
                .bytes
                .checked_sub(garbage.reachable.bytes)
                .filter(|&bytes| bytes >= MIN_GARBAGE_BYTES)?;
            let amount = Amount { bytes, blocks: most.blocks.saturating_sub(garbage.reachable.blocks) };
            let holding = Some(garbage.holding);
            Some(Claim {
                origin,
                verdict: Verdict::Garbage,
                amount,
                part: 1.0,
                growing: None,
                holding,
                library: None,
            })
        };
        self.groups(origins.into_iter(), false).into_values().flatten().filter_map(claim).collect()
    }

    fn growing(&self, id: LoopId, claimed: &BTreeSet<OriginId>) -> Vec<Claim<'a>> {
        let (sampled, judge) = (&self.context.loops[id], self.context.judge());
        let history = &History::until(sampled.samples(), sampled.span.end);
        let risen = history.risen().into_iter().filter(|origin| !claimed.contains(origin));
        let at_exit = levels_of_blocks(&self.context.capture.blocks);
        let mut claims = Vec::new();
        for (group, mut origins) in self.groups(risen, true) {
            // What is held for one step is sampled in some steps and not in others.
            origins.retain(|&origin| gain(history, origin) > 0);
            let Some(pile) = levels::pile(self.context.capture, sampled, history, &origins) else { continue };
            let gained = total(origins.iter().map(|&origin| gain(history, origin)));
            let left_at_end = total(origins.iter().map(|&origin| level_in(&at_exit, origin).bytes));
            if !self.is_enough(id, gained, left_at_end) || judge.rises(&pile) < MIN_RISES {
                continue;
            }
            let from = claims.len();
            let leaks = judge.judge(&pile).into_iter().filter(|(_, growing)| growing.is_leak());
            claims.extend(leaks.map(|(origin, growing)| {
                let (library, amount) = (self.sources.library(origin), growing.amount);
                Claim {
                    origin,
                    verdict: if library.is_some() { Verdict::Library } else { Verdict::Leak },
                    amount,
                    part: 1.0,
                    growing: Some(growing),
                    holding: self.holder(origin, amount, group),
                    library,
                }
            }));
            share_holder(&mut claims[from..]);
        }
        claims
    }

    fn is_enough(&self, id: LoopId, gained: u64, left_at_end: u64) -> bool {
        let context = self.context;
        let was_never_freed =
            !context.is_python && context.capture.process.ending == Ending::Exited && left_at_end >= gained;
        let is_minor = context.steps().is_some_and(|main| context.loops[id].width() < main.width() / 3);
        match context.loops[id].kind {
            StepKind::Events if was_never_freed => gained >= MIN_GROWTH,
            StepKind::Events => gained >= MIN_GROWTH_WITHOUT_STEPS,
            _ if is_minor => gained >= MIN_GROWTH_WITHOUT_STEPS,
            _ => was_never_freed || gained >= MIN_GROWTH,
        }
    }

    /// Most of what PyTorch keeps on the heap is out of a walk's sight. It goes with the tensors that leak from
    /// the same line, or with the graph that leaks.
    fn holder(&self, origin: OriginId, amount: Amount, group: Group) -> Option<&'a Holding> {
        let site = self.context.stacks.key(origin);
        let leaks = || self.tensor_leaks.iter().copied();
        let is_graph =
            |holding: &Holding| holding.holder.as_ref().is_some_and(|path| path.passes(&Step::Graph));
        let seen = || largest_named(self.context.holders.growing(origin, amount));
        match group {
            Group::Library(_) => None,
            Group::Site(_) => seen(),
            Group::Torch => (leaks().find(|&(at, _)| at == site))
                .or_else(|| leaks().find(|&(_, holding)| is_graph(holding)))
                .map(|(_, holding)| holding)
                .or_else(seen),
        }
    }
}

/// A walk sees only the samples of its time, so the origins that it missed go with the rest of their group.
fn share_holder(group: &mut [Claim]) {
    let named = group.iter().filter(|claim| claim.holding.is_some());
    let usual = named.max_by_key(|claim| claim.amount.bytes).and_then(|claim| claim.holding);
    group.iter_mut().for_each(|claim| claim.holding = claim.holding.or(usual));
}

fn largest_named(portions: Vec<(Option<&Holding>, Amount)>) -> Option<&Holding> {
    let named = portions.into_iter().filter_map(|(holding, amount)| Some((holding?, amount.bytes)));
    named
        .filter(|(holding, _)| holding.holder.is_some())
        .max_by_key(|&(_, bytes)| bytes)
        .map(|(holding, _)| holding)
}

/// What an origin gained since the first sample and has held for the last three.
pub fn gain(history: &History, origin: OriginId) -> u64 {
    let count = history.samples.len();
    let lasting = (count.saturating_sub(3)..count).map(|sample| history.at(origin, sample).bytes).min();
    lasting.unwrap_or(0).saturating_sub(history.at(origin, 0).bytes)
}
