//! Counts each loop's passes from how often the calls in its body allocated.

use rustc_hash::FxHashMap;
use vramtrace_capture::{Action, Capture, Origin, OriginId, OwnerId, Usage};

use super::tree::{Node, NodeId};
use super::{Loop, LoopId, MIN_STEPS};

/// More calls than this in one body are not compared with each other.
const MOST_BRANCHES: usize = 256;

pub fn count_passes(capture: &Capture, nodes: &[Node], innermost: &[Option<LoopId>], loops: &mut [Loop]) {
    // By node: how often its call was made. 0 if it allocates only in loops, and the recorder did not count it.
    let (mut times, owners) = (vec![0; nodes.len()], capture.folded_owners());
    for (id, node) in nodes.iter().enumerate().rev() {
        let mut totals = totals(nodes, &times, &node.children);
        totals.sort_unstable_by(|a, b| b.cmp(a));
        let highest = totals.first().copied().unwrap_or(0);
        let Some(at) = node.within.filter(|_| node.is_loop) else {
            let entries = node.last_entry.map_or(0, |sample| sample.pass + 1);
            times[id] = times_of(capture, &owners, &node.origins).max(highest).max(entries);
            continue;
        };
        // A call that repeats in native code counts too many, so a number on which two calls agree is believed first.
        let agreed = totals.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]);
        let counted =
            agreed.filter(|&it| it >= MIN_STEPS && highest > it && highest % it == 0).unwrap_or(highest);
        // What only the first passes allocate, such as a workspace, says nothing of the rest.
        let middle = loops[at].span.start.midpoint(loops[at].span.end);
        let lasts = |node: &&Node| {
            node.origins.iter().any(|origin| capture.usage[origin.0 as usize].last >= middle)
                || node.last_entry.is_some_and(|sample| sample.event >= middle)
        };
        let inferred = if below(nodes, id, false).iter().any(lasts) {
            0
        } else {
            let lasting: Vec<_> = below(nodes, id, true).into_iter().filter(lasts).collect();
            let is_inside = |origin: OriginId| {
                let mut around = std::iter::successors(innermost[origin.0 as usize], |&it| loops[it].parent);
                around.any(|it| it == at)
            };
            infer(capture, &owners, &lasting, || layers(capture, &loops[at], is_inside))
        };
        (loops[at].is_inferred, loops[at].passes) = (inferred > counted, counted.max(inferred).max(1));
    }
}

/// The nodes under one, with or without the loops among them.
fn below<'a, 'b>(nodes: &'b [Node<'a>], id: NodeId, with_loops: bool) -> Vec<&'b Node<'a>> {
    let (mut left, mut all) = (vec![id], Vec::new());
    while let Some(id) = left.pop() {
        all.push(&nodes[id]);
        left.extend(nodes[id].children.iter().filter(|&&child| with_loops || !nodes[child].is_loop));
    }
    all
}

/// The passes of a loop that allocates only in loops within it. Each pass makes each call a whole number of times.
fn infer(
    capture: &Capture,
    owners: &[OwnerId],
    calls: &[&Node],
    layers: impl FnOnce() -> Option<u64>,
) -> u64 {
    let counts =
        || calls.iter().map(|call| times_of(capture, owners, &call.origins)).filter(|&times| times > 1);
    let divisor = counts().fold(0, common_divisor);
    let lives = capture.lives.as_deref().unwrap_or_default();
    // A model that has read no weight twice has run once.
    let is_in_single_pass = |origin: &OriginId| {
        let at = lives.binary_search_by_key(origin, |it| it.origin).ok();
        at.and_then(|at| lives[at].reads.as_ref()).is_some_and(|reads| {
            reads.layers > 1 && reads.layers + 1 == capture.usage[origin.0 as usize].allocations
        })
    };
    if calls.iter().flat_map(|call| &call.origins).any(is_in_single_pass) {
        return 1;
    }
    let is_uniform = counts().all(|times| times == divisor);
    divisor / is_uniform.then(layers).flatten().filter(|&layers| divisor % layers == 0).unwrap_or(1)
}

/// One operator may allocate many times with one stack, so of the origins that last, the least count is taken.
fn times_of(capture: &Capture, owners: &[OwnerId], origins: &[OriginId]) -> u64 {
    // Origins that differ only in a numbered owner are one call.
    let mut calls = FxHashMap::<Origin, Usage>::default();
    for &id in origins {
        let (origin, own) = (capture.origin(id), capture.usage[id.0 as usize]);
        let owner = owners.get(origin.owner.0 as usize).copied().unwrap_or(origin.owner);
        let add = |sum: &mut Usage| {
            sum.allocations = sum.allocations.saturating_add(own.allocations);
            (sum.first, sum.last) = (sum.first.min(own.first), sum.last.max(own.last));
        };
        calls.entry(Origin { owner, ..*origin }).and_modify(add).or_insert(own);
    }
    let usage = || calls.values();
    let (first, last) =
        usage().fold((u64::MAX, 0), |(first, last), it| (first.min(it.first), last.max(it.last)));
    let lasting = usage().filter(|it| it.first <= first.midpoint(last) && it.last >= first.midpoint(last));
    lasting.map(|it| it.allocations).min().unwrap_or_else(|| usage().map(|it| it.allocations).sum())
}

/// For each call, how often it or a later one that no pass makes as well was made. So `if` and `else` add up.
fn totals(nodes: &[Node], times: &[u64], calls: &[NodeId]) -> Vec<u64> {
    let flow = |id: NodeId| nodes[id].call.and_then(|call| Some((&call.function, call.flow.as_ref()?)));
    let mut calls: Vec<NodeId> = calls.iter().copied().filter(|&id| times[id] > 0).collect();
    calls.sort_by_key(|&id| std::cmp::Reverse(flow(id).map(|(_, flow)| flow.place)));
    let mut totals: Vec<u64> = Vec::new();
    for &id in &calls {
        let skips = |other: NodeId| {
            flow(id).zip(flow(other)).is_some_and(|((function, own), (same, theirs))| {
                function == same && own.skips.iter().any(|range| range.contains(&theirs.place))
            })
        };
        let later = calls.iter().zip(&totals).rev().take(MOST_BRANCHES);
        let instead = later.filter(|&(&other, _)| skips(other)).map(|(_, &total)| total).max();
        totals.push(times[id].saturating_add(instead.unwrap_or(0)));
    }
    totals
}

/// How many like layers one pass goes through. Each layer but the first frees the result of the one before, so the
/// order of allocations and frees repeats only with the whole model.
fn layers(capture: &Capture, own: &Loop, is_inside: impl Fn(OriginId) -> bool) -> Option<u64> {
    let warm = own.span.start + own.width() / 4..own.span.end;
    let events = capture.events.iter().filter(|it| warm.contains(&it.event) && is_inside(it.origin));
    let events = events.filter(|it| !capture.origin(it.origin).space.kind.is_pages());
    let order: Vec<_> = events.map(|event| (event.origin, event.action)).collect();
    let period = period(&order).filter(|&period| order.len() / period >= 3)?;
    let first = order.iter().find(|&&(_, action)| action == Action::Allocate)?;
    Some(order[..period].iter().filter(|&event| event == first).count() as u64).filter(|&count| count > 0)
}

/// The shortest shift that leaves a sequence unchanged, by Knuth, Morris and Pratt's table of borders.
fn period<T: PartialEq>(items: &[T]) -> Option<usize> {
    let mut borders = vec![0; items.len()];
    for at in 1..items.len() {
        let mut border = borders[at - 1];
        while border > 0 && items[at] != items[border] {
            border = borders[border - 1];
        }
        borders[at] = border + usize::from(items[at] == items[border]);
    }
    Some(items.len() - borders.last()?)
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
