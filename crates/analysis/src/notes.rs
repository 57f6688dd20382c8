//! What makes a report less than complete, and how to get a better one.

use super::context::Context;
use super::history::total;
use super::piles::MIN_RISES;
use super::words::{counted, size};
use super::{ProcessReport, Site, Verdict, is_users_file, paths};
use vramtrace_capture::{Holder, Kind, Root, file_name};

pub fn notes(context: &Context, report: &ProcessReport) -> Vec<String> {
    let capture = context.capture;
    let mut notes = capture.process.warnings.clone();
    if capture.truncated {
        notes.push("the capture is truncated: this is what it still holds".into());
    }
    let changed = capture.process.sources.iter().filter(|file| file.is_changed);
    for file in changed.filter(|file| is_users_file(&file.path, &capture.process.user_packages)).take(3) {
        notes.push(format!(
            "{} was changed after the program started, so some of its lines are not quoted",
            file_name(&file.path)
        ));
    }
    let dropped = capture.dropped;
    for (count, noun, outcome) in [
        (dropped.blocks, "allocation", "went unrecorded, so figures are too low"),
        (dropped.stacks, "stack", "went unrecorded, so some memory has no site"),
        (dropped.owners, "owner label", "went unrecorded"),
        (dropped.incidents, "more error", "went unrecorded"),
    ] {
        if count > 0 {
            notes.push(format!("at the ledger's limit, {} {outcome}", counted(count, noun)));
        }
    }
    let leaks = || report.findings.iter().filter(|finding| finding.verdict == Verdict::Leak);
    let matters = context.is_python || leaks().any(|finding| finding.holder.is_none());
    if let Some(cause) =
        capture.walks.iter().rev().take(2).find_map(|walk| walk.partial.as_ref()).filter(|_| matters)
    {
        notes.push(format!("holders are partial: {cause}"));
    }
    let telling = report.findings.iter().filter(|finding| finding.verdict.is_alarm());
    if let Some(module) = telling.flat_map(|finding| finding.sites.first()).find_map(without_lines) {
        notes.push(format!(
            "{} has no line tables, or was rebuilt since the run; for files and lines, build it with -g (C, C++) \
             or debug = \"line-tables-only\" in its Cargo profile, and do not strip it",
            file_name(module)
        ));
    } else if leaks().any(|it| {
        it.holder.as_ref().is_some_and(|name| it.path.as_ref().is_some_and(|path| is_unnamed(path, name)))
    }) {
        notes.push(
            "for the holder's name, build with full debug information: -g (C, C++) or debug = true in the Cargo profile".into(),
        );
    }
    notes
}

/// Whether a holder that is shown is a place on the stack, and not an owner label.
fn is_unnamed(path: &Holder, shown: &str) -> bool {
    matches!(path.root, Root::Slot { .. }) && path.to_string() == shown
}

/// The largest of what may be a leak: its bytes, and a note.
pub fn doubt(context: &Context) -> Option<(u64, String)> {
    let is_own = |origin| {
        context.libraries.of(origin).is_none() && context.capture.origin(origin).space.kind != Kind::Pinned
    };
    let doubtful = || context.doubtful.iter().filter(|&(&origin, _)| is_own(origin));
    let (&origin, largest) = doubtful().max_by_key(|(_, growing)| growing.amount.bytes)?;
    let alike = doubtful().filter(|&(&other, _)| context.stacks.key(other) == context.stacks.key(origin));
    let bytes = total(alike.map(|(_, growing)| growing.amount.bytes));
    let call = context.stacks.call(origin)?;
    let portions = context.holders.growing(origin, largest.amount);
    let held: Vec<_> =
        portions.iter().rev().filter_map(|(holding, _)| holding.as_ref()?.holder.as_ref()).collect();
    let why = if largest.by_copying {
        "was replaced by ever larger blocks, and it cannot be seen whether each was joined to the last. Record native \
         stacks, or run the program under vramtrace run"
            .into()
    } else {
        format!(
            "rose {} times and never fell. It takes {MIN_RISES} to tell a leak from warm-up, so run for longer",
            MIN_RISES - 1
        )
    };
    let holder = paths::fold(&held).map(|holder| format!(", held by {holder},")).unwrap_or_default();
    let note = format!("{} from {}:{}{holder} {why}", size(bytes), file_name(call.file.as_deref()?), call.line?);
    Some((bytes, note))
}

/// The native module that a site is in, if it gave no line.
fn without_lines(site: &Site) -> Option<&str> {
    if site.line.is_some() {
        return None;
    }
    let function = site.function.as_deref()?;
    site.stack.iter().find(|frame| function.ends_with(&frame.function))?.module.as_deref()
}
