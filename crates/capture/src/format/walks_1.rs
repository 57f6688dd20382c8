//! Format 1's walks, whose holders were text. They become typed steps as the file is read.

use serde::{Deserialize, Serialize};

use crate::{self as capture, Holder, OriginId, Role, Root, Step, WalkReason};

const GRADIENT_CYCLE: &str = "a tensor's .grad -> autograd graph -> the same tensor (a cycle in C++)";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Walk {
    event: u64,
    reason: WalkReason,
    partial: Option<String>,
    holdings: Vec<Holding>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Holding {
    origin: OriginId,
    bytes: u64,
    blocks: u64,
    holder: Option<String>,
    also: Vec<String>,
    role: Option<Role>,
    parameter: Option<String>,
    garbage: bool,
    hints: Vec<String>,
}

impl From<Walk> for capture::Walk {
    fn from(walk: Walk) -> Self {
        let holdings = walk.holdings.into_iter().map(|old| {
            let is_suspended = old.hints.iter().any(|hint| hint == "generator");
            capture::Holding {
                origin: old.origin,
                bytes: old.bytes,
                blocks: old.blocks,
                holder: old.holder.map(|text| holder(&text, is_suspended)),
                also: old.also.iter().map(|text| holder(text, false)).collect(),
                role: old.role,
                parameter: old.parameter.map(|text| holder(&text, false)),
                ..Default::default()
            }
        });
        Self {
            event: walk.event,
            reason: walk.reason,
            partial: walk.partial,
            holdings: holdings.collect(),
            pages: None,
            is_native: false,
            optimizers: None,
        }
    }
}

/// The result prints as `text` did. A path that does not fit the grammar is kept whole, as a name; garbage that
/// does not fit keeps only its first member, so that it stays garbage.
fn holder(text: &str, is_suspended: bool) -> Holder {
    let parsed = root(text).and_then(|(root, rest)| Some(Holder { root, steps: steps(rest, is_suspended)? }));
    parsed.filter(|holder| holder.to_string() == text).unwrap_or_else(|| {
        let cycle = text.strip_prefix("reference cycle (").map(|rest| name(rest).0.to_owned());
        let whole = Root::Global { module: None, name: text.into() };
        Holder {
            root: cycle.map_or(whole, |start| Root::Garbage { start, cycle: Vec::new() }),
            steps: Vec::new(),
        }
    })
}

fn root(text: &str) -> Option<(Root, &str)> {
    if text == GRADIENT_CYCLE {
        return Some((Root::NativeCycle { start: None, cycle: vec![Step::Gradient, Step::Graph] }, ""));
    }
    if let Some(rest) = text.strip_prefix("native code: <") {
        let (class, rest) = rest.split_once('>')?;
        return Some((Root::Native { class: class.into() }, rest));
    }
    if let Some(rest) = text.strip_prefix("reference cycle (") {
        let start = name(rest).0;
        let (cycle, rest) = rest[start.len()..].rsplit_once(&format!("): {start}"))?;
        let cycle = steps(&cycle.replace(" ...", " -> ..."), false)?;
        return Some((Root::Garbage { start: start.into(), cycle }, rest));
    }
    let call = text.split_once("(): ").filter(|(function, _)| !function.contains([' ', '[']));
    let (function, rest) = call.map_or((None, text), |(function, rest)| (Some(function.to_owned()), rest));
    if let Some((class, rest)) = rest.strip_prefix("<unnamed ").and_then(|rest| rest.split_once('>')) {
        return Some((Root::Unnamed { function, class: class.into() }, rest));
    }
    let (name, rest) = name(rest);
    let name = name.to_owned();
    Some(match function {
        Some(function) => (Root::Local { function, name }, rest),
        None => (Root::Global { module: None, name }, rest),
    })
}

/// Splits after the name that `text` begins with.
fn name(text: &str) -> (&str, &str) {
    let ends = text.char_indices().skip(1).filter(|(_, c)| ".[( )".contains(*c));
    text.split_at(ends.map(|(at, _)| at).next().unwrap_or(text.len()))
}

fn steps(mut text: &str, is_suspended: bool) -> Option<Vec<Step>> {
    let (mut steps, mut repeats_from) = (Vec::new(), None);
    while !text.is_empty() {
        if let Some(rest) = text.strip_prefix('(').filter(|_| repeats_from.is_none()) {
            (repeats_from, text) = (Some(steps.len()), rest);
        } else if let Some(rest) = text.strip_prefix(")*") {
            let repeated = steps.split_off(repeats_from.take()?);
            steps.push(Step::Repeat(repeated));
            text = rest;
        } else {
            let (next, rest) = step(text, is_suspended)?;
            steps.push(next);
            text = rest;
        }
    }
    Some(steps)
}

fn step(text: &str, is_suspended: bool) -> Option<(Step, &str)> {
    const FIXED: [(&str, Step); 12] = [
        ("[*]", Step::Item),
        (".keys()[*]", Step::AnyKey),
        (".parameters()", Step::Parameters),
        (".buffers()", Step::Buffers),
        (" -> .grad", Step::Gradient),
        (" -> lru_cache[*]", Step::CacheEntry),
        (" -> autograd graph", Step::Graph),
        (" -> saved for backward", Step::Saved),
        (" -> packed by a saved-tensor hook", Step::Packed),
        (" -> ctx", Step::FunctionContext),
        (" -> view of a larger tensor", Step::View),
        (" -> ...", Step::Elided),
    ];
    type Named = fn(String) -> Step;
    const NAMED: [(&str, Named); 4] = [
        (".", Step::Attribute),
        (" -> closure: ", Step::Closure),
        (" -> __defaults__: ", Step::Default),
        (" -> inside ", Step::Inside),
    ];
    if let Some(found) = FIXED.into_iter().find_map(|(words, step)| Some((step, text.strip_prefix(words)?))) {
        return Some(found);
    }
    if let Some((make, rest)) =
        NAMED.into_iter().find_map(|(words, make)| Some((make, text.strip_prefix(words)?)))
    {
        let (name, rest) = name(rest);
        return Some((make(name.into()), rest));
    }
    if let Some(rest) = text.strip_prefix('[') {
        let Some(quote) = rest.chars().next().filter(|c| "'\"".contains(*c)) else {
            let (index, rest) = rest.split_once(']')?;
            return Some((Step::Index(index.parse().ok()?), rest));
        };
        // A long key was cut short, and lost its closing quote.
        let end = [format!("{quote}]"), "...]".into()]
            .iter()
            .filter_map(|end| Some(rest[1..].find(end)? + end.len()))
            .min()?;
        return Some((Step::Key(rest[..end].into()), &rest[end + 1..]));
    }
    let (function, rest) = text.strip_prefix(" -> ")?.split_once("(): ")?;
    let (name, rest) = name(rest);
    let (function, name) = (function.into(), name.into());
    Some((
        if is_suspended { Step::Generator { function, name } } else { Step::Frame { function, name } },
        rest,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_path_becomes_steps_and_prints_as_it_did() {
        for (text, steps) in [
            ("probe.seen[*][*]", 3),
            ("utils.cache['ma]s.k']", 2),
            ("log[\"it's\"][3].keys()[*]", 3),
            ("cache['a very long key that was cut...].x", 2),
            ("Job.run(): tracker.state -> autograd graph -> saved for backward", 3),
            ("scaled -> autograd graph -> ctx.extra", 3),
            ("index[*] -> view of a larger tensor", 2),
            ("net.parameters() -> .grad", 2),
            ("net.buffers()", 1),
            ("remember -> __defaults__: seen[*] -> closure: table", 3),
            ("mask -> lru_cache[*]", 1),
            ("failures[*].__traceback__ -> Job.attempt(): batch", 3),
            ("chain(.next)*.value", 2),
            ("<listcomp>(): <unnamed list>[*]", 1),
            ("reference cycle (visit -> closure: visit): visit -> closure: leaves[*]", 2),
            ("reference cycle (<SwishBackward>.y.grad_fn): <SwishBackward>.y", 1),
            ("reference cycle (<Box>.a.b.c.d.e.f ...): <Box>.y", 1),
            (GRADIENT_CYCLE, 0),
            ("native code: <Context> -> inside Context -> inside hamt[*] -> ...", 4),
            ("odd ( name", 0),
        ] {
            let found = holder(text, false);
            assert_eq!((found.to_string().as_str(), found.steps.len()), (text, steps));
            assert_eq!(found.is_garbage(), text.starts_with("reference cycle"));
        }
    }
}
