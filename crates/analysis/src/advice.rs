//! Chooses the remedies for a finding.

use super::claims::Claim;
use super::context::Context;
use super::edits::{self, Container};
use super::piles::MIN_RISES;
use super::remedies::{Advice, Remedy, Unheld};
use super::verdicts::Reason;
use super::{Finding, Verdict, libraries, native, paths};
use vramtrace_capture::{AttachMode, Holder, Holding, Role, Root, Step};

/// A finding may have several containers, each with its own fix. Past this many the text no longer fits a screen.
const MOST_REMEDIES: usize = 4;

/// `claims` are the finding's, largest first.
pub fn advise(context: &Context, claims: &[&Claim], finding: &mut Finding) {
    let kind = context.capture.origin(claims[0].origin).space.kind;
    let holdings: Vec<&Holding> =
        claims.iter().filter_map(|claim| claim.holding).filter(|holding| holding.holder.is_some()).collect();
    let own = || libraries::remedy(holdings.first()?, finding, false);
    let remedies = match (finding.verdict, claims[0].library) {
        (verdict, Some(library)) => {
            vec![Remedy::Library { library, is_leak: verdict == Verdict::Leak, owner: String::new() }]
        }
        (Verdict::Leak, _) if finding.holder.is_none() && kind.is_on_heap() => {
            vec![Remedy::Unheld(on_heap(context, finding))]
        }
        (Verdict::Leak, _) if !context.is_python => {
            vec![Remedy::Native(native::remedy(context, claims, finding))]
        }
        (Verdict::Leak, _) => leaking(context, claims, &holdings, finding),
        (Verdict::Gathered, _) => gathered(context, claims, &holdings, finding),
        (Verdict::Unfreed, _) => vec![Remedy::FreeBeforeExit],
        (Verdict::Garbage, _) => vec![own().unwrap_or_else(|| garbage(finding))],
        _ => vec![own().unwrap_or_else(|| steady(context, holdings.first().copied(), finding))],
    };
    finding.is_avoidable = claims[0].library.is_none() && remedies.first().is_some_and(Remedy::is_definite);
    finding.advice = Advice { remedies, finding }.to_string();
}

/// The containers that all have to let go, largest first.
fn containers<'a>(
    context: &'a Context,
    holdings: &[&'a Holding],
    finding: &'a Finding,
) -> Vec<Container<'a>> {
    let (Some(path), Some(&first)) = (&finding.path, holdings.first()) else { return Vec::new() };
    let container = |path, holding| Container { path, holdings: vec![holding], finding, context };
    let mut found = vec![container(path.prefix(finding.container_steps.unwrap_or(path.steps.len())), first)];
    let rivals = holdings.iter().flat_map(|holding| &holding.rivals);
    for holding in holdings.iter().copied().skip(1).chain(rivals) {
        let Some(own) = paths::container(holding) else { continue };
        let is_same = |known: &&mut Container| {
            let shape = paths::shape(known.path.clone());
            paths::is_inside(&own, &shape)
                || holding.stores == known.holdings[0].stores && paths::shape(own.clone()) == shape
        };
        match found.iter_mut().find(is_same) {
            Some(known) => known.holdings.push(holding),
            None => found.push(container(own, holding)),
        }
    }
    found
}

fn leaking(context: &Context, claims: &[&Claim], holdings: &[&Holding], finding: &Finding) -> Vec<Remedy> {
    let Some(path) = &finding.path else { return vec![Remedy::Unheld(unheld(context, claims))] };
    // With no walk, the holder was read from the source.
    let from_source = Holding { holder: Some(path.clone()), ..Holding::default() };
    let holdings = if holdings.is_empty() { &[&from_source] } else { holdings };
    let all = containers(context, holdings, finding);
    let causes = all.iter().filter(|it| !all.iter().any(|state| it.is_result_of(state)));
    most_needed(causes.flat_map(for_container))
}

/// Past the first, a remedy counts only if it says exactly what to change.
fn most_needed(all: impl Iterator<Item = Remedy>) -> Vec<Remedy> {
    let mut remedies = Vec::<Remedy>::new();
    for remedy in all {
        if remedies.is_empty() || remedy.is_definite() && !remedies.iter().any(|known| known.covers(&remedy))
        {
            remedies.push(remedy);
        }
    }
    remedies.truncate(MOST_REMEDIES);
    remedies
}

fn for_container(container: &Container) -> Vec<Remedy> {
    let (Container { path, finding, .. }, first) = (container, container.holdings[0]);
    let default =
        path.all_steps().find_map(|step| if let Step::Default(name) = step { Some(name) } else { None });
    let edits = container.edits();
    let local = first.holder.as_ref().and_then(function_of_plain_local);
    vec![if let Some(remedy) = libraries::remedy(first, finding, !edits.is_empty()) {
        remedy
    } else if let Some(argument) = default {
        Remedy::FreshDefault { argument: argument.clone() }
    } else if matches!(path.root, Root::NativeCycle { .. }) {
        Remedy::BreakNativeCycle
    } else if matches!(path.root, Root::Native { .. }) {
        Remedy::Unheld(Unheld::Extension)
    } else if !edits.is_empty() {
        return edits;
    } else if let [model @ .., Step::Parameters] | [model @ .., Step::Parameters, Step::Gradient] =
        &path.steps[..]
        && !path.passes(&Step::Item)
        && first.models < MIN_RISES
    {
        Remedy::MakeLayersOnce { model: paths::in_its_scope(&path.prefix(model.len())) }
    } else if path.steps.last() == Some(&Step::Buffers) && !path.passes(&Step::Item) {
        Remedy::ReuseBuffer { model: paths::in_its_scope(&path.prefix(path.steps.len() - 1)) }
    } else if let Some(previous) = first.holder.as_ref().and_then(wrapped_function) {
        Remedy::WrapOnce { function: paths::in_its_scope(path), previous: previous.into() }
    } else if first.is_foreign
        || !first.stores.is_empty() && first.stores.iter().all(|it| it.statement.is_none() && !it.is_direct)
    {
        Remedy::Foreign { container: paths::in_its_scope(path) }
    } else if let Some(function) = local.filter(|_| finding.blocks >= MIN_RISES) {
        Remedy::LetCallsReturn { function: function.into() }
    } else {
        container.without_statement()
    }]
}

/// It is no leak, so no entry may be dropped.
fn gathered(context: &Context, claims: &[&Claim], holdings: &[&Holding], finding: &Finding) -> Vec<Remedy> {
    let edits = most_needed(containers(context, holdings, finding).iter().flat_map(Container::edits));
    let own = holdings.first().and_then(|holding| libraries::remedy(holding, finding, !edits.is_empty()));
    vec![match (own, claims[0].growing.map(|growing| growing.reason)) {
        (Some(own), _) => own,
        (_, Some(Reason::Bounded)) => Remedy::LowerBound,
        (_, Some(Reason::FedBack)) => Remedy::Shorten,
        _ if edits.is_empty() => Remedy::UseInParts,
        _ => return edits,
    }]
}

/// In a chain of functions that each call the one before, the variable by which they do.
fn wrapped_function(path: &Holder) -> Option<&str> {
    path.steps.iter().find_map(|step| match step {
        Step::Repeat(steps) => {
            if let [Step::Closure(name)] = &steps[..] {
                Some(name.as_str())
            } else {
                None
            }
        }
        _ => None,
    })
}

/// Such a variable holds one block for each running call.
fn function_of_plain_local(path: &Holder) -> Option<&str> {
    let is_plain = path.steps.iter().all(|step| matches!(step, Step::Attribute(_) | Step::Parameters));
    if let Root::Local { function, .. } = &path.root { is_plain.then_some(function) } else { None }
}

fn unheld(context: &Context, claims: &[&Claim]) -> Unheld {
    if context.capture.process.way == AttachMode::Snapshot {
        Unheld::InSnapshot
    } else if claims.iter().any(|claim| claim.holding.is_some()) {
        Unheld::Native
    } else {
        Unheld::Unseen
    }
}

fn garbage(finding: &Finding) -> Remedy {
    let at = edits::in_each_step(finding, None);
    let Some(Holder { root: Root::Garbage { start, cycle }, .. }) = &finding.path else {
        return Remedy::Collect { at, link: None };
    };
    match &cycle[..] {
        [Step::Closure(name)] if start.rsplit('.').next() == Some(name) => {
            Remedy::UnbindFunction { name: name.clone() }
        }
        [Step::Attribute(name), ..] if !name.starts_with('_') => {
            Remedy::Collect { at, link: Some(format!("{start}.{name}")) }
        }
        _ => Remedy::Collect { at, link: None },
    }
}

fn on_heap(context: &Context, finding: &Finding) -> Unheld {
    if context.is_python {
        Unheld::PythonHeap
    } else if is_in_rust(finding) {
        Unheld::RustHeap
    } else {
        Unheld::Heap
    }
}

pub fn is_in_rust(finding: &Finding) -> bool {
    finding.sites.first().and_then(|site| site.file.as_deref()).is_some_and(|file| file.ends_with(".rs"))
}

fn steady(context: &Context, holding: Option<&Holding>, finding: &Finding) -> Remedy {
    let name = finding.path.as_ref().map(paths::expression);
    // The user may let go of a variable, or of an attribute of one of the script's own classes.
    let is_users = |path: &&Holder| {
        let is_own_class =
            holding.and_then(|it| it.owner.first()).is_some_and(|class| class.starts_with("__main__."));
        matches!(path.root, Root::Global { module: None, .. } | Root::Local { .. })
            && (paths::whole(path).steps.is_empty() || is_own_class)
    };
    match (finding.role, &finding.path) {
        (Some(Role::Activation), Some(path)) => Remedy::DropGraph { name: paths::expression(path) },
        (None, Some(path)) if libraries::was_loaded(finding) => {
            Remedy::LoadOnHost { name: paths::in_its_scope(&paths::variable(path)) }
        }
        (_, Some(path)) if finding.is_idle && is_users(&path) => {
            Remedy::Release { name: paths::in_its_scope(&paths::whole(path)) }
        }
        (Some(role), _) if role != Role::Activation && !finding.is_idle => Remedy::Shrink(role),
        _ if !context.is_judged() => Remedy::TooShort,
        _ => Remedy::Level { name: name.filter(|_| context.is_python) },
    }
}
