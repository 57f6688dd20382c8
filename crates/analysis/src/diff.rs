//! What changed between two captures, or two moments of one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::context::Context;
use super::history::{levels_of, total};
use super::incidents::holders_of;
use super::stacks::Amount;
use super::{FORMAT, Memory, Report, Site, Verdict};
use vramtrace_capture::{Capture, Moment, file_name};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diff {
    pub format: u32,
    pub simulated: bool,
    /// Device and host memory together.
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// What grew most comes first, and what shrank most last.
    pub changes: Vec<Change>,
    /// What differs between the two machines.
    pub facts: Vec<FactChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Change {
    pub memory: Memory,
    pub holder: Option<String>,
    /// As it is afterwards, unless it is gone.
    pub site: Site,
    /// Where the line was before, if it has moved.
    pub moved_from: Option<u32>,
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub blocks_before: u64,
    pub blocks_after: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FactChange {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchMark(String);

/// What one holder has from one site, on one side of a diff.
struct Entry {
    memory: Memory,
    holder: Option<String>,
    site: Site,
}

/// Two runs, each of any number of processes.
pub fn diff(before: &Report, after: &Report) -> Diff {
    let entries = |report: &Report| {
        let live = report.findings().filter(|finding| finding.verdict != Verdict::Fragmentation);
        let entries = live.flat_map(|finding| {
            finding.sites.iter().map(|site| Entry {
                memory: finding.memory,
                holder: finding.holder.clone(),
                site: site.clone(),
            })
        });
        entries.collect()
    };
    let (old, new) = (facts(before), facts(after));
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let facts = names.into_iter().filter(|&name| old.get(name) != new.get(name));
    let facts = facts.map(|name| FactChange {
        name: name.clone(),
        before: old.get(name).cloned(),
        after: new.get(name).cloned(),
    });
    Diff {
        simulated: before.simulated || after.simulated,
        facts: facts.collect(),
        ..compare(entries(before), entries(after))
    }
}

/// Two marks of one process, by name. Of marks with one name, the first is before and the last is after.
pub fn diff_marks(capture: &Capture, before: &str, after: &str) -> Result<Diff, NoSuchMark> {
    let missing = |name: &str| {
        let names: BTreeSet<&str> = capture.marks.iter().map(|mark| mark.name.as_str()).collect();
        let names: Vec<_> = names.into_iter().take(20).map(|name| format!("{name:?}")).collect();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        NoSuchMark(format!("no mark is named {name:?}; the capture has {known}"))
    };
    let first = capture.marks.iter().find(|mark| mark.name == before).ok_or_else(|| missing(before))?;
    let last = capture.marks.iter().rfind(|mark| mark.name == after).ok_or_else(|| missing(after))?;
    Ok(diff_moments(capture, &first.moment, &last.moment))
}

pub fn diff_moments(capture: &Capture, before: &Moment, after: &Moment) -> Diff {
    let context = Context::new(capture);
    let entries = |moment: &Moment| {
        let mut held = BTreeMap::new();
        for (origin, whole) in levels_of(&moment.levels) {
            let kind = capture.origin(origin).space.kind;
            let memory = if kind.is_host() { Memory::Host } else { Memory::Device };
            for (holder, amount) in
                holders_of(&context, origin, whole, moment.event).into_iter().filter(|_| !kind.is_pages())
            {
                let key = (memory, holder, context.stacks.key(origin));
                held.entry(key).or_insert((origin, Amount::default())).1 += amount;
            }
        }
        let entries = held.into_iter().map(|((memory, holder, _), (origin, amount))| Entry {
            memory,
            holder: holder.map(|name| name.text()),
            site: context.stacks.site(origin, amount),
        });
        entries.collect()
    };
    Diff { simulated: capture.process.simulated, ..compare(entries(before), entries(after)) }
}

/// Every value that each fact has among a run's processes.
fn facts(report: &Report) -> BTreeMap<String, String> {
    let mut values = BTreeMap::<&str, BTreeSet<String>>::new();
    for process in &report.processes {
        let mut add = |name, value: String| values.entry(name).or_default().insert(value);
        for (name, value) in &process.facts {
            add(name, value.clone());
        }
        for device in &process.devices {
            let memory = device.total_bytes.map(super::words::size);
            add(
                "GPU",
                [device.name.clone(), memory].into_iter().flatten().collect::<Vec<_>>().join(" with "),
            );
        }
        add("simulated", process.simulated.to_string());
        add("processes", report.processes.len().to_string());
    }
    let joined =
        values.into_iter().map(|(name, values)| (name.to_owned(), Vec::from_iter(values).join(", ")));
    joined.filter(|(_, value)| !value.is_empty()).collect()
}

/// Ways to tell that two entries are the same, surest first. Folders, addresses and line numbers all change
/// when code is edited, rebuilt or moved, so none of them is needed.
fn identity(entry: &Entry, way: usize) -> Option<(Memory, [Option<String>; 4])> {
    let site = &entry.site;
    let file = site.file.as_deref().map(|file| file_name(file).to_owned());
    let (line, function) = (site.line.map(|line| line.to_string()), site.function.clone());
    let (source, holder) = (site.source.clone(), entry.holder.clone());
    let parts = match way {
        0 => [file, source.or(function), line, holder],
        1 => [file, function, Some(source?), holder],
        2 => [file, function, Some(source?), None],
        3 => [None, None, Some(source?), Some(holder?)],
        4 => [file, function, None, Some(holder?)],
        _ => [file, Some(function?), line.filter(|_| source.is_some()), None],
    };
    Some((entry.memory, parts))
}

const WAYS: usize = 6;

/// Adds up the entries of one side that are the same: those of like ranks, or of several operators.
fn distinct(entries: Vec<Entry>) -> Vec<Entry> {
    let (mut distinct, mut index) = (Vec::<Entry>::new(), HashMap::new());
    for entry in entries {
        let at = *index.entry(identity(&entry, 0)).or_insert(distinct.len());
        match distinct.get_mut(at) {
            Some(Entry { site, .. }) => {
                site.bytes = site.bytes.saturating_add(entry.site.bytes);
                site.blocks = site.blocks.saturating_add(entry.site.blocks);
            }
            None => distinct.push(entry),
        }
    }
    distinct
}

fn compare(before: Vec<Entry>, after: Vec<Entry>) -> Diff {
    let bytes = |entries: &[Entry]| total(entries.iter().map(|entry| entry.site.bytes));
    let (bytes_before, bytes_after) = (bytes(&before), bytes(&after));
    let mut before: Vec<Option<Entry>> = distinct(before).into_iter().map(Some).collect();
    let mut pairs: Vec<(Option<Entry>, Entry)> =
        distinct(after).into_iter().map(|entry| (None, entry)).collect();
    for way in 0..WAYS {
        let mut unmatched = HashMap::<_, Vec<usize>>::new();
        for (at, entry) in before.iter().enumerate().rev() {
            if let Some(identity) = entry.as_ref().and_then(|entry| identity(entry, way)) {
                unmatched.entry(identity).or_default().push(at);
            }
        }
        for (old, new) in pairs.iter_mut().filter(|(old, _)| old.is_none()) {
            let at = identity(new, way).and_then(|identity| unmatched.get_mut(&identity)?.pop());
            *old = at.and_then(|at| before[at].take());
        }
    }
    let kept = pairs.into_iter().map(|(old, new)| {
        let old = old.map(|old| old.site).unwrap_or_default();
        Change {
            moved_from: old.line.filter(|&line| Some(line) != new.site.line),
            bytes_before: old.bytes,
            blocks_before: old.blocks,
            bytes_after: new.site.bytes,
            blocks_after: new.site.blocks,
            memory: new.memory,
            holder: new.holder,
            site: new.site,
        }
    });
    let gone = before.into_iter().flatten().map(|Entry { memory, holder, site }| Change {
        bytes_before: site.bytes,
        blocks_before: site.blocks,
        memory,
        holder,
        site,
        ..Change::default()
    });
    let mut changes: Vec<_> =
        kept.chain(gone).filter(|change| change.bytes_before != change.bytes_after).collect();
    changes.sort_by_key(|change| i128::from(change.bytes_before) - i128::from(change.bytes_after));
    Diff { format: FORMAT, bytes_before, bytes_after, changes, ..Diff::default() }
}
