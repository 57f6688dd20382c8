//! Chooses the remedy for a leak in a Rust or C++ program.

use vramtrace_capture::{Holder, Root, Step, file_name, total};

use super::claims::Claim;
use super::context::Context;
use super::libraries::spellings::{JOINING, SPELLINGS};
use super::remedies::native::{Fix, NativeRemedy};
use super::{Finding, advice, paths};

/// A block of at most this many bytes is one number.
const SCALAR_BYTES: u64 = 8;

/// `claims` are the finding's, largest first.
pub fn remedy(context: &Context, claims: &[&Claim], finding: &Finding) -> NativeRemedy {
    let container =
        finding.path.as_ref().zip(finding.container_steps).map(|(path, steps)| path.prefix(steps));
    let store = finding.stored_at.as_ref().filter(|store| store.certain);
    NativeRemedy {
        fix: fix(context, claims, finding, container.as_ref()),
        place: store.map(|store| format!("{}:{}", file_name(&store.file), store.line)),
        container: match container {
            Some(path) if !matches!(path.root, Root::Slot { .. }) => paths::in_its_scope(&path),
            _ => "its holder".into(),
        },
    }
}

fn fix(context: &Context, claims: &[&Claim], finding: &Finding, container: Option<&Holder>) -> Fix {
    let capture = context.capture;
    let passes = |claim: &Claim, parts: &[&str]| {
        let mut calls = capture.frames_of(capture.origin(claim.origin).native).flat_map(|frame| &frame.calls);
        let has_part = |text: &String| parts.iter().any(|part| text.contains(part));
        calls.any(|call| has_part(&call.function) || call.file.as_ref().is_some_and(has_part))
    };
    if claims[0].growing.is_some_and(|growing| growing.by_copying) {
        return Fix::Reset;
    }
    let Some(library) = SPELLINGS.iter().find(|library| passes(claims[0], library.frames)) else {
        return match container {
            Some(_) => Fix::Bound,
            None if advice::is_in_rust(finding) => Fix::FindRustOwner,
            None => Fix::Free,
        };
    };
    if claims.iter().any(|claim| passes(claim, library.backward)) {
        return Fix::DropGradients;
    }
    let is_scalar = |claims: &[&&Claim]| {
        let (bytes, blocks) =
            (claims.iter().map(|it| it.amount.bytes), claims.iter().map(|it| it.amount.blocks));
        total(bytes) <= total(blocks).saturating_mul(SCALAR_BYTES)
    };
    let is_in_graph = |claim: &&&Claim| {
        claim.holding.and_then(|it| it.holder.as_ref()).is_some_and(|it| it.passes(&Step::Graph))
    };
    let (in_graph, direct): (Vec<_>, Vec<_>) = claims.iter().partition(is_in_graph);
    let has_graph = !in_graph.is_empty();
    let (path, steps) = (finding.path.as_ref(), container.map_or(0, |path| path.steps.len()));
    let is_collection = path.and_then(|path| path.steps.get(steps)).is_some_and(Step::is_entry);
    match (has_graph, is_collection) {
        (true, false) => {
            Fix::Detach { library, is_joined: claims.iter().any(|claim| passes(claim, JOINING)) }
        }
        (true, true) if !direct.is_empty() && is_scalar(&direct) => Fix::StoreNumber { library, has_graph },
        (true, true) => Fix::StoreOnHost { library, has_graph },
        _ if is_scalar(&direct) => Fix::StoreNumber { library, has_graph },
        _ if direct.len() == 1 => Fix::StoreOnHost { library, has_graph },
        _ => Fix::StoreLess(library),
    }
}
