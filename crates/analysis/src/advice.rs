//! Chooses the remedies for a finding.

use super::claims::Claim;
use super::context::Context;
use super::growth::is_on_heap;
use super::phases::Phase;
use super::remedies::{Advice, Remedy, Unheld};
use super::trend::MIN_RISES;
use super::{Finding, Verdict, edits, libraries, paths};
use vramtrace_capture::{Holder, Holding, Role, Root, Step, Way};

/// A finding may have several containers, each with its own fix. Past this many the text no longer fits a screen.
const MOST_REMEDIES: usize = 3;

/// `claims` are the finding's, largest first.
pub fn advise(context: &Context, claims: &[&Claim], finding: &mut Finding) {
    let kind = context.capture.origin(claims[0].origin).space.kind;
    let holdings: Vec<&Holding> =
        claims.iter().filter_map(|claim| claim.holding).filter(|holding| holding.holder.is_some()).collect();
    let remedies = match (finding.verdict, claims[0].library) {
        (verdict, Some(library)) => {
            vec![Remedy::Library { library, is_growing: verdict == Verdict::Leak, owner: String::new() }]
        }
        (Verdict::Leak, _) if finding.holder.is_none() && is_on_heap(kind) => {
            return finding.advice = heap_leak(context, finding).into();
        }
        (Verdict::Leak, _) if !context.is_python => return finding.advice = native_leak(context, claims, finding),
        (Verdict::Leak, _) => growing(context, claims, &holdings, finding),
        (Verdict::Unfreed, _) => vec![Remedy::FreeBeforeExit],
        (verdict, _) => {
            let own = holdings.first().and_then(|holding| libraries::remedy(holding, finding));
            vec![own.unwrap_or_else(|| if verdict == Verdict::Garbage { garbage(finding) } else { steady(context, finding) })]
        }
    };
    finding.advice = Advice { remedies, finding }.to_string();
}

/// One remedy for each container, largest first.
fn growing(context: &Context, claims: &[&Claim], holdings: &[&Holding], finding: &Finding) -> Vec<Remedy> {
    let Some(path) = &finding.path else { return vec![Remedy::Unheld(unheld(context, claims))] };
    // With no walk, the holder was read from the source.
    let from_source = Holding { holder: Some(path.clone()), ..Holding::default() };
    let first = holdings.first().copied().unwrap_or(&from_source);
    let steps = finding.container_steps.unwrap_or(path.steps.len());
    let mut groups = vec![(path.prefix(steps), vec![first])];
    for &holding in holdings.iter().skip(1) {
        let Some(own) = paths::container(holding) else { continue };
        let is_same = |(container, members): &&mut (Holder, Vec<&Holding>)| {
            let is_stored_alike = holding.stores == members[0].stores;
            paths::is_inside(&own, &paths::shape(container.clone()))
                || is_stored_alike && paths::shape(own.clone()) == paths::shape(container.clone())
        };
        match groups.iter_mut().find(is_same) {
            Some((_, members)) => members.push(holding),
            None => groups.push((own, vec![holding])),
        }
    }
    let mut remedies = Vec::new();
    for (container, members) in &groups {
        let remedy = for_container(container, members, finding);
        // Another container counts only if there is something definite to do about it.
        if remedies.is_empty() || remedy.is_definite() && !remedies.contains(&remedy) {
            remedies.push(remedy);
        }
    }
    remedies.truncate(MOST_REMEDIES);
    remedies
}

/// `holdings` are those in the container, largest first.
fn for_container(container: &Holder, holdings: &[&Holding], finding: &Finding) -> Remedy {
    let (first, name) = (holdings[0], paths::in_its_scope(container));
    let default = container.all_steps().find_map(|step| if let Step::Default(name) = step { Some(name) } else { None });
    if let Some(remedy) = libraries::remedy(first, finding) {
        remedy
    } else if let Some(argument) = default {
        Remedy::FreshDefault { argument: argument.clone() }
    } else if matches!(container.root, Root::NativeCycle { .. }) {
        Remedy::BreakNativeCycle
    } else if matches!(container.root, Root::Native { .. }) {
        Remedy::Unheld(Unheld::Extension)
    } else if let Some(edit) = edits::edit(container, holdings, finding) {
        edit
    } else if container.steps.last() == Some(&Step::Parameters) && !container.passes(&Step::Item) {
        Remedy::MakeLayersOnce { model: paths::in_its_scope(&container.prefix(container.steps.len() - 1)) }
    } else if first.is_foreign {
        Remedy::Foreign { container: name }
    } else if let Some(function) =
        first.holder.as_ref().and_then(function_of_plain_local).filter(|_| finding.blocks >= MIN_RISES as u64)
    {
        Remedy::LetCallsReturn { function: function.into() }
    } else {
        edits::without_statement(container, holdings, finding)
    }
}

/// Such a variable holds one block for each running call.
fn function_of_plain_local(path: &Holder) -> Option<&str> {
    let is_plain = path.steps.iter().all(|step| matches!(step, Step::Attribute(_)));
    if let Root::Local { function, .. } = &path.root { is_plain.then_some(function) } else { None }
}

fn unheld(context: &Context, claims: &[&Claim]) -> Unheld {
    if context.capture.process.way == Way::Snapshot {
        Unheld::InSnapshot
    } else if claims.iter().any(|claim| claim.holding.is_some()) {
        Unheld::Native
    } else {
        Unheld::Unseen
    }
}

fn garbage(finding: &Finding) -> Remedy {
    let Some(Holder { root: Root::Garbage { start, cycle }, .. }) = &finding.path else {
        return Remedy::Collect { link: None };
    };
    match &cycle[..] {
        [Step::Closure(name)] if start.rsplit('.').next() == Some(name) => Remedy::UnbindFunction { name: name.clone() },
        [Step::Attribute(name), ..] if !name.starts_with('_') => {
            Remedy::Collect { link: Some(format!("{start}.{name}")) }
        }
        _ => Remedy::Collect { link: None },
    }
}

fn heap_leak(context: &Context, finding: &Finding) -> &'static str {
    if context.is_python {
        "look for a list, dict or cache that keeps this line's result; if there is none, the native code that it \
         calls is leaking. gc.collect() will not help"
    } else if is_in_rust(finding) {
        "look for a collection that only grows, an Rc cycle, mem::forget or Box::leak"
    } else {
        "free each step's block, or bound the container that keeps it"
    }
}

fn native_leak(context: &Context, claims: &[&Claim], finding: &Finding) -> String {
    let capture = context.capture;
    let origin = capture.origin(claims[0].origin);
    let mut calls = capture.frames_of(origin.native).flat_map(|frame| &frame.calls);
    if claims[0].growing.is_some_and(|growing| growing.by_copying) {
        "each step replaces it with a larger block; bound what it gathers, or move that to the host".into()
    } else if calls.any(|call| call.function.contains("candle_core::")) {
        "a kept Tensor keeps every tensor that it was computed from; store to_scalar() or detach() instead"
            .into()
    } else if is_in_rust(finding) {
        "drop each step's buffer, or copy what you need to the host; look for a collection that only grows, an Rc \
         cycle or mem::forget. Trimming the pool will not help"
            .into()
    } else {
        "free each step's block, or allocate once before the loop and reuse it".into()
    }
}

fn is_in_rust(finding: &Finding) -> bool {
    finding.sites.first().and_then(|site| site.file.as_deref()).is_some_and(|file| file.ends_with(".rs"))
}

fn steady(context: &Context, finding: &Finding) -> Remedy {
    let name = finding.path.as_ref().map(paths::expression);
    let stack = finding.sites.iter().take(1).flat_map(|site| &site.stack);
    let was_loaded =
        stack.filter_map(|frame| frame.file.as_deref()).any(|file| file.ends_with("torch/serialization.py"));
    match (finding.role, &finding.path) {
        (Some(Role::Activation), Some(path)) => Remedy::DropGraph { name: paths::expression(path) },
        (Some(role), _) if role != Role::Activation => Remedy::Shrink(role),
        (_, Some(path)) if was_loaded => Remedy::LoadOnHost { name: paths::in_its_scope(&paths::variable(path)) },
        _ if !context.phases.iter().any(Phase::can_be_judged) => Remedy::TooShort,
        _ => Remedy::Level { name: name.filter(|_| context.is_python) },
    }
}
