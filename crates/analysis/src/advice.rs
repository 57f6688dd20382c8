//! What to do about a finding, and what will not help.

use super::claims::Claim;
use super::context::Context;
use super::piles::MIN_RISES;
use super::{Finding, Memory, Verdict, paths, remedies};
use vramtrace_capture::{Holder, Role, Root, Step, Way};

const NO_HELP: &str = "gc.collect() and empty_cache() will not help";

/// `claims` are the finding's, largest first.
pub fn advise(context: &Context, claims: &[&Claim], finding: &mut Finding) {
    let library = claims[0].library;
    let kind = context.capture.origin(claims[0].origin).space.kind;
    finding.advice = match (finding.verdict, library) {
        (Verdict::Leak, Some(library)) => library.if_growing.unwrap_or(library.advice).into(),
        (_, Some(library)) => library.advice.into(),
        (Verdict::Leak, _) if finding.holder.is_none() && kind.is_on_heap() => {
            heap_leak(context, finding).into()
        }
        (Verdict::Leak, _) if !context.is_python => native_leak(context, claims, finding),
        (Verdict::Leak, _) => python_leak(context, claims, finding),
        (Verdict::Garbage, _) => {
            "break the cycle: set one of its links to None when you are done, or make it a \
            weakref. gc.collect() frees what has built up; del and empty_cache() will not help"
                .into()
        }
        (Verdict::Unfreed, _) => {
            "free it before the program ends. It did not grow, and the driver takes it back \
            at exit, so it matters if this code is to run more than once in a process"
                .into()
        }
        _ => steady(context, finding),
    };
    if finding.memory == Memory::Host {
        finding.advice = finding.advice.replace(NO_HELP, "gc.collect() will not help");
    }
    if finding.verdict.is_alarm() && !finding.also_held_by.is_empty() {
        finding.advice += ". Every holder must let go: cutting one frees nothing";
    }
}

fn python_leak(context: &Context, claims: &[&Claim], finding: &Finding) -> String {
    let holding = claims.iter().find_map(|claim| claim.holding.filter(|holding| holding.holder.is_some()));
    let unedited =
        holding.filter(|holding| holding.stores.is_empty()).and_then(|holding| holding.holder.as_ref());
    if let Some(remedy) = unedited.and_then(remedies::remedy_for) {
        return format!("{remedy}; {NO_HELP}");
    }
    if claims[0].growing.is_some_and(|growing| growing.by_copying) {
        return format!(
            "each step joins new data onto all the old; keep a window of it, move it to the CPU, or start afresh; {NO_HELP}"
        );
    }
    let Some(path) = &finding.path else { return unheld(context, claims).into() };
    // The finding's path may stop short, at what several holders share.
    let whole = holding.and_then(|holding| holding.holder.as_ref()).unwrap_or(path);
    let is_scalar = holding.is_some_and(|holding| holding.is_scalar);
    let has = |is_it: fn(&Step) -> bool| whole.all_steps().any(is_it);
    let steps = finding.container_steps.unwrap_or(path.steps.len());
    let (growing, is_collection) = (path.prefix(steps), path.steps.get(steps).is_some_and(Step::is_entry));
    let container = paths::in_its_scope(&growing);
    let default =
        path.all_steps().find_map(|step| if let Step::Default(name) = step { Some(name) } else { None });
    let has_role =
        |role| claims.iter().any(|claim| claim.holding.is_some_and(|held| held.role == Some(role)));
    let is_foreign = holding.is_some_and(|holding| holding.is_foreign);
    let is_native_cycle = matches!(path.root, Root::NativeCycle { .. });
    let fix = if is_native_cycle && has(|step| *step == Step::Gradient) {
        "use torch.autograd.grad(..., create_graph=True) in place of backward(create_graph=True), or set .grad \
         to None afterwards"
            .into()
    } else if is_native_cycle && has(|step| *step == Step::Packed) {
        "the pack hook of saved_tensors_hooks keeps the tensor that it is given; use tensor.detach() there"
            .into()
    } else if is_native_cycle {
        "break the cycle: set one of its links to None when you are done, or make it a weakref".into()
    } else if has(|step| matches!(step, Step::Frame { .. }) || step.is_attribute("__traceback__")) {
        "store str(error), not the exception: its traceback keeps every frame's tensors".into()
    } else if let Some(argument) = default {
        format!(
            "the default of {argument} is made once and shared by every call; use None, and make it in the body"
        )
    } else if has(|step| matches!(step, Step::Attribute(name) if name.ends_with("_hooks"))) {
        "a hook is registered each step; register it once, or call remove() on its handle".into()
    } else if has(|step| *step == Step::CacheEntry) {
        "give the cache a maxsize, or call cache_clear(); tensors hash by identity, so as keys they never hit"
            .into()
    } else if is_collection
        && whole.steps.iter().skip(steps).any(|step| matches!(step, Step::Generator { .. }))
    {
        format!("unfinished generators in {container} keep their locals; run them to the end or close() them")
    } else if has(|step| matches!(step, Step::Instance(_))) {
        format!(
            "{container} keeps bound methods, and each keeps its whole object; register a plain function there"
        )
    } else if is_collection && whole.steps.iter().skip(steps).any(|step| step.is_attribute("__self__")) {
        format!("{container} keeps bound methods, and each keeps its whole object; store the method's result")
    } else if is_collection && whole.steps.iter().skip(steps).any(|step| matches!(step, Step::Closure(_))) {
        format!(
            "the functions in {container} keep the tensors that they mention; let them capture plain numbers"
        )
    } else if has(|step| *step == Step::Graph) && !is_foreign {
        let (value, effect) = match (is_scalar, is_collection) {
            (true, true) => (".item()", "each entry keeps its step's whole graph"),
            (false, true) => (".detach().cpu()", "each entry keeps its step's whole graph"),
            (true, false) => (".item()", "it links every step's graph"),
            (false, false) => (".detach()", "it links every step's graph"),
        };
        format!(
            "put {value} on what you store in {container}: {effect}. If you never call backward, run under torch.no_grad()"
        )
    } else if has(|step| *step == Step::View) && !is_foreign {
        let copy = if finding.memory == Memory::Host { "" } else { ", or store .cpu() there" };
        format!(
            "empty or bound {container}{copy}: a view keeps all of the tensor that it was cut from, and a .clone() would still pile up"
        )
    } else if matches!(path.root, Root::Native { .. }) {
        "native code, such as an extension, keeps references to these tensors".into()
    } else if let Some(optimizer) = optimizer_of(&growing, claims, finding) {
        format!(
            "{optimizer} is given new parameters each step and keeps them all; make a new optimizer for them"
        )
    } else if growing.steps.last() == Some(&Step::Parameters) && !growing.passes(&Step::Item) {
        format!(
            "{} gains layers each step; make them once, in __init__",
            paths::in_its_scope(&growing.prefix(steps - 1))
        )
    } else if is_foreign {
        format!(
            "{container} belongs to a library, and no line of yours names it; look for that library's way to reset or bound it"
        )
    } else if has_role(Role::Parameter) || has_role(Role::OptimizerState) {
        format!("{container} keeps a model each step; keep only the ones you need, as state dicts on the CPU")
    } else if claims
        .iter()
        .any(|claim| ends_with(claim.holding.and_then(|held| held.holder.as_ref()), &Step::AnyKey))
    {
        format!("empty or bound {container}: tensors hash by identity, so each new one is a new key")
    } else if path.steps.last().is_some_and(|step| step.is_attribute("base")) {
        format!(
            "empty or bound {container}. If it holds slices, store a .copy(): a slice keeps the whole array"
        )
    } else if let Some(function) =
        function_of_plain_local(path).filter(|_| finding.blocks >= MIN_RISES as u64)
    {
        format!(
            "ever more calls of {function}() are running, in threads that never end or in recursion; let them return"
        )
    } else if is_scalar {
        format!("empty or bound {container}, or store .item() there if you need every step's value")
    } else if finding.memory == Memory::Host {
        format!("empty or bound {container}")
    } else {
        format!("empty or bound {container}, or store .cpu() there if you need every step's value")
    };
    format!("{fix}; {NO_HELP}")
}

/// Such a variable holds one block for each running call.
fn function_of_plain_local(path: &Holder) -> Option<&str> {
    let is_plain = path.steps.iter().all(|step| matches!(step, Step::Attribute(_)));
    if let Root::Local { function, .. } = &path.root { is_plain.then_some(function) } else { None }
}

fn ends_with(path: Option<&Holder>, step: &Step) -> bool {
    path.is_some_and(|path| path.steps.last() == Some(step))
}

/// The optimizer whose own table is what grows.
fn optimizer_of(container: &Holder, claims: &[&Claim], finding: &Finding) -> Option<String> {
    let is_groups = |step: &Step| step.is_attribute("param_groups");
    let mut others = claims.iter().flat_map(|claim| claim.holding).flat_map(|holding| &holding.also);
    let is_optimizers =
        finding.role == Some(Role::OptimizerState) || others.any(|other| other.all_steps().any(is_groups));
    let state = container
        .steps
        .len()
        .checked_sub(1)
        .filter(|&at| is_optimizers && container.steps[at].is_attribute("state"));
    let table = container.steps.iter().position(is_groups).or(state)?;
    Some(paths::in_its_scope(&container.prefix(table)))
}

fn unheld(context: &Context, claims: &[&Claim]) -> &'static str {
    if context.capture.process.way == Way::Snapshot {
        "find what keeps this line's result. A snapshot cannot say; run the program under vramtrace run, which can"
    } else if claims.iter().any(|claim| claim.holding.is_some()) {
        "no Python object leads to it, so native code holds it: an extension, a C++ cycle or a missing free. \
         gc.collect() and empty_cache() will not help"
    } else {
        "find what keeps this line's result: no walk of the heap saw it. empty_cache() will not help"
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

fn steady(context: &Context, finding: &Finding) -> String {
    let name = finding.path.as_ref().map(paths::expression);
    let was_loaded = || {
        let stack = finding.sites.iter().take(1).flat_map(|site| &site.stack);
        stack.filter_map(|frame| frame.file.as_deref()).any(|file| file.ends_with("torch/serialization.py"))
    };
    match (finding.role, name) {
        (Some(Role::Parameter), _) => {
            "needed while the model is in use; a narrower dtype makes it smaller".into()
        }
        (Some(Role::Gradient), _) => {
            "zero_grad() frees them between steps; frozen parameters have none".into()
        }
        (Some(Role::OptimizerState), _) => "freeze parameters, or use an optimizer with less state".into(),
        (Some(Role::Buffer), _) => "needed while the model is in use".into(),
        (Some(Role::Activation), Some(name)) => {
            format!("{name} keeps one step's graph into the next; del it, or run under torch.no_grad()")
        }
        (_, Some(_)) if was_loaded() => {
            format!(
                "a loaded checkpoint is still held: del {}, or load with map_location=\"cpu\"",
                finding
                    .path
                    .iter()
                    .map(|path| paths::in_its_scope(&paths::variable(path)))
                    .collect::<String>()
            )
        }
        _ if !context.is_judged() => "the run is too short to tell if it grows".into(),
        (_, Some(name)) if context.is_python => {
            format!("it is not growing; let go of {name} if you are done with it")
        }
        _ => "it is not growing".into(),
    }
}
