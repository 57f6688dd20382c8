//! Names a finding's holder, the container that grows, and the other references that must be cut.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::claims::Claim;
use super::context::Context;
use super::history::{share, total};
use super::{Finding, StoredAt, comprehensions, paths};
use vramtrace_capture::{Holder, Holding, Kind, Role, Step, Store, without_numbers};

/// `claims` are the finding's, largest first.
pub fn name_holder(context: &Context, claims: &[&Claim], finding: &mut Finding) {
    let origin = context.capture.origin(claims[0].origin);
    let library = claims[0].library.map(|library| library.name);
    let holdings: Vec<(&Holding, u64)> =
        claims.iter().filter_map(|claim| Some((claim.holding?, claim.amount.bytes))).collect();
    // The heap that goes with a tensor is given its holding, but has not its role.
    let is_heap = |claim: &&&Claim| context.capture.origin(claim.origin).space.kind == Kind::Heap;
    let is_mostly_heap =
        total(claims.iter().filter(is_heap).map(|claim| claim.amount.bytes)) > finding.bytes / 2;
    let roles = [Role::Parameter, Role::Gradient, Role::OptimizerState, Role::Activation, Role::Buffer];
    finding.role = roles.into_iter().find(|&role| {
        !is_mostly_heap && bytes_where(&holdings, |holding| holding.role == Some(role)) > finding.bytes / 2
    });
    let kind = match origin.space.kind {
        Kind::Managed => Some("managed memory"),
        Kind::Pinned => Some("pinned memory"),
        _ => None,
    };
    finding.what = library.or(finding.role.map(role_name)).or(kind).map(Into::into);

    let held = largest_first(&holdings);
    let is_whole_role = finding.role.is_some() && !finding.verdict.is_alarm();
    let path = if is_whole_role { paths::common(&held) } else { paths::summary(&held) };
    let Some(path) = path.filter(|_| library.is_none()) else {
        finding.holder = library.map(str::to_owned).or_else(|| label(context, claims));
        return;
    };
    finding.also_held_by = others(&holdings, held[0], finding.bytes).map(Holder::to_string).collect();
    finding.retained_bytes = retained(&holdings);
    let container = container(&holdings, held[0], &path);
    if finding.verdict.is_pile() {
        finding.stored_at = stored_at(&holdings, &path.prefix(container), finding);
    }
    let path = comprehensions::named(context.capture, claims[0].origin, &path).unwrap_or(path);
    finding.set_holder(path, finding.verdict.is_pile().then_some(container));
    // A Rust program's own name for its memory stays its holder, which suppressions go by.
    let own =
        context.stacks.owner(claims[0].origin).filter(|label| !context.is_python && !label.contains('*'));
    if own.is_some() && claims.iter().all(|claim| context.stacks.owner(claim.origin) == own) {
        finding.holder = own.map(str::to_owned);
    }
}

/// The largest claim's owner, with `*` for its numbers if another's differs.
fn label(context: &Context, claims: &[&Claim]) -> Option<String> {
    let first = context.stacks.owner(claims[0].origin)?;
    let is_shared =
        claims.iter().all(|claim| context.stacks.owner(claim.origin).is_none_or(|it| it == first));
    Some(if is_shared { first.into() } else { without_numbers(first) })
}

fn bytes_where(holdings: &[(&Holding, u64)], matches: impl Fn(&Holding) -> bool) -> u64 {
    total(holdings.iter().filter(|(holding, _)| matches(holding)).map(|&(_, bytes)| bytes))
}

fn largest_first<'a>(holdings: &[(&'a Holding, u64)]) -> Vec<&'a Holder> {
    let mut held = FxHashMap::<&Holder, u64>::default();
    for (path, bytes) in
        holdings.iter().filter_map(|(holding, bytes)| Some((holding.holder.as_ref()?, *bytes)))
    {
        let sum = held.entry(path).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut held: Vec<_> = held.into_iter().collect();
    held.sort_unstable_by_key(|&(path, bytes)| (Reverse(bytes), path));
    held.into_iter().map(|(path, _)| path).collect()
}

/// The other holders that keep most of the memory, and not merely one line's part of it.
fn others<'a>(
    holdings: &[(&'a Holding, u64)],
    first: &Holder,
    bytes: u64,
) -> impl Iterator<Item = &'a Holder> {
    let key = |path: &Holder| paths::shape(paths::outer_container(path));
    let all = |holding: &'a Holding| holding.also.iter().chain(&holding.holder);
    // In order of appearance, each with the bytes that it keeps.
    let (mut found, mut places) = (Vec::<(&Holder, u64)>::new(), FxHashMap::default());
    for &(holding, bytes) in holdings {
        let mut counted = Vec::new();
        for path in all(holding).filter(|path| key(path) != key(first)) {
            let place = *places.entry(key(path)).or_insert(found.len());
            if place == found.len() {
                found.push((path, 0));
            }
            if !counted.contains(&place) {
                counted.push(place);
                found[place].1 = found[place].1.saturating_add(bytes);
            }
        }
    }
    found.into_iter().filter(move |&(_, kept)| kept > bytes / 2).map(|(path, _)| path)
}

fn retained(holdings: &[(&Holding, u64)]) -> Option<u64> {
    let part = |&(holding, bytes): &(&Holding, u64)| {
        Some(share(bytes, holding.retained_bytes?.min(holding.bytes), holding.bytes))
    };
    let named = holdings.iter().filter(|(holding, _)| holding.holder.is_some());
    named.map(part).collect::<Option<Vec<_>>>().map(total)
}

/// How many steps of `path`, which sums up `first` and others, lead to the container that grows.
fn container(holdings: &[(&Holding, u64)], first: &Holder, path: &Holder) -> usize {
    let containers = holdings.iter().filter_map(|(holding, _)| paths::container(holding));
    let on_path = containers.filter(|container| {
        paths::shape(container.clone()) == paths::shape(first.prefix(container.steps.len()))
    });
    let steps = on_path.map(|container| container.steps.len()).min().unwrap_or(0).min(path.steps.len());
    if first.steps.get(steps).is_some_and(Step::is_entry) {
        return steps;
    }
    // A dictionary that gains a few named keys shows only in that its holders were folded into one.
    (0..steps).find(|&at| path.steps[at] != first.steps[at]).unwrap_or(steps)
}

fn stored_at(holdings: &[(&Holding, u64)], container: &Holder, finding: &Finding) -> Option<StoredAt> {
    let is_own = |holding: &&Holding| {
        paths::container(holding)
            .is_some_and(|own| own.root == container.root && own.steps.len() <= container.steps.len() + 1)
    };
    let holding = holdings
        .iter()
        .map(|&(holding, _)| holding)
        .filter(is_own)
        .find(|holding| !holding.stores.is_empty())?;
    let store = likeliest_store(holding, finding)?;
    let certain = holding.stores.len() == 1 && store.is_direct;
    Some(StoredAt { file: store.file.clone(), line: store.line, source: store.source.clone(), certain })
}

/// Of several statements that store to the container, the one that follows the allocation in the same function.
pub fn likeliest_store<'a>(holding: &'a Holding, finding: &Finding) -> Option<&'a Store> {
    match &holding.stores[..] {
        [only] => Some(only),
        stores => stores
            .iter()
            .filter_map(|store| Some((distance(store, finding)?, store)))
            .min_by_key(|it| it.0)
            .map(|it| it.1),
    }
}

/// The statements that may all be filling the container: those in functions that allocate its memory, if any is.
pub fn likely_stores<'a>(holding: &'a Holding, finding: &Finding) -> Vec<&'a Store> {
    let mut stores: Vec<_> = holding.stores.iter().map(|store| (distance(store, finding), store)).collect();
    if stores.iter().any(|(distance, _)| distance.is_some()) {
        stores.retain(|(distance, _)| distance.is_some());
    }
    stores.sort_by_key(|&(distance, _)| distance);
    stores.into_iter().map(|(_, store)| store).collect()
}

/// Whether a statement comes before the nearest allocating line of its function, and how many lines lie between.
pub fn distance(store: &Store, finding: &Finding) -> Option<(bool, u32)> {
    let function = store.function.as_deref().unwrap_or("<module>");
    let frames = finding.sites.iter().flat_map(|site| &site.stack);
    let around = frames.filter(|frame| frame.file.as_ref() == Some(&store.file) && is_in(frame, function));
    let last = store.statement.as_ref().map_or(store.line, |statement| statement.last_line);
    around.filter_map(|frame| frame.line).map(|line| (last < line, store.line.abs_diff(line))).min()
}

/// A native frame's name has its namespaces and its parameters too.
fn is_in(frame: &super::StackFrame, function: &str) -> bool {
    frame.function == function
        || frame.module.is_some() && frame.function.split([':', '(', '<', ' ']).any(|word| word == function)
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Parameter => "parameters",
        Role::Gradient => "gradients",
        Role::OptimizerState => "optimizer state",
        Role::Activation => "activations saved for backward",
        Role::Buffer => "buffers",
    }
}
