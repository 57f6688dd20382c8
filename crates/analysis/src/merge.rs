//! One report from many processes: like ranks together, and the one that differs apart.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::history::total;
use super::words::size;
use super::{FORMAT, Group, ProcessReport, Report, Settings, Verdict};
use vramtrace_capture::{AttachMode, Ending, file_name};

/// Past this many processes of a kind, stacks, timelines and segments are left out.
const MAX_DETAILED: usize = 8;

/// Joins the parts into one report. It thins them as they come, so pass a lazy iterator.
pub fn merge(parts: impl IntoIterator<Item = ProcessReport>, settings: &Settings) -> Report {
    let mut used = vec![false; settings.suppressions.len()];
    let mut processes: Vec<ProcessReport> = Vec::new();
    let (mut known, mut kinds) = (HashMap::new(), Kinds::default());
    for mut part in parts {
        part.findings.iter_mut().for_each(|finding| settings.suppressions.apply(finding, &mut used));
        let identity = (part.host.clone(), part.pid, part.start_ticks);
        let twin = known.get(&identity).copied().filter(|&at: &usize| are_one_process(&processes[at], &part));
        if let Some(at) = twin {
            join(&mut processes[at], part);
            continue;
        }
        if kinds.add(&part, processes.len()) > MAX_DETAILED && part.rank != Some(0) {
            thin(&mut part);
        }
        known.insert(identity, processes.len());
        processes.push(part);
    }
    processes.sort_by(|a, b| {
        (a.rank.is_none(), a.rank, &a.host, a.pid).cmp(&(b.rank.is_none(), b.rank, &b.host, b.pid))
    });
    Report {
        format: FORMAT,
        simulated: processes.iter().any(|process| process.simulated),
        resident_bytes: super::host::together(&processes),
        groups: groups(&processes),
        processes,
        leak_threshold: settings.leak_threshold,
        unused_suppressions: settings.suppressions.unused(&used),
        unreadable_captures: 0,
    }
}

/// A program that links the library and runs under the shim writes a capture from each.
fn are_one_process(a: &ProcessReport, b: &ProcessReport) -> bool {
    a.way != b.way && a.way != AttachMode::Snapshot && b.way != AttachMode::Snapshot
}

fn join(process: &mut ProcessReport, mut other: ProcessReport) {
    if (other.judged, live_bytes(&other)) > (process.judged, live_bytes(process)) {
        std::mem::swap(process, &mut other);
    }
    // The two count events and origins apart, so only one's can be kept.
    for finding in other.findings.iter_mut().chain(other.now.iter_mut().flat_map(|now| &mut now.findings)) {
        (finding.timeline, finding.origins) = (Vec::new(), Vec::new());
    }
    let ours = process.findings.len();
    let mut findings: Vec<_> = process.findings.drain(..).chain(other.findings).enumerate().collect();
    findings.sort_by_key(|(_, finding)| super::process::order(finding));
    let moved: HashMap<usize, usize> =
        findings.iter().enumerate().map(|(to, &(from, _))| (from, to)).collect();
    process.findings = findings.into_iter().map(|(_, finding)| finding).collect();
    for (devices, base) in [(&mut process.devices, 0), (&mut other.devices, ours)] {
        let spans =
            devices.iter_mut().flat_map(|device| &mut device.segments).flat_map(|segment| &mut segment.live);
        spans
            .for_each(|span| span.finding = span.finding.and_then(|from| moved.get(&(base + from)).copied()));
    }
    for mut theirs in other.devices {
        let Some(ours) = process.devices.iter_mut().find(|ours| ours.index == theirs.index) else {
            process.devices.push(theirs);
            continue;
        };
        // Each took the other's memory for another process's.
        let others = [(ours.other_bytes, theirs.reserved_bytes), (theirs.other_bytes, ours.reserved_bytes)];
        ours.other_bytes =
            others.into_iter().find_map(|(bytes, reserved)| Some(bytes?.saturating_sub(reserved)));
        for (sum, more) in [
            (&mut ours.live_bytes, theirs.live_bytes),
            (&mut ours.reserved_bytes, theirs.reserved_bytes),
            (&mut ours.cached_bytes, theirs.cached_bytes),
            (&mut ours.not_reusable_bytes, theirs.not_reusable_bytes),
            (&mut ours.managed_bytes, theirs.managed_bytes),
            (&mut ours.peak_live_bytes, theirs.peak_live_bytes),
            (&mut ours.peak_reserved_bytes, theirs.peak_reserved_bytes),
        ] {
            *sum = sum.saturating_add(more);
        }
        // Two recorders' peaks were at different moments, so their budgets cannot be added.
        ours.peak = ours.peak.take().into_iter().chain(theirs.peak).max_by_key(|peak| peak.live_bytes);
        ours.peak_sites.append(&mut theirs.peak_sites);
        ours.peak_sites.sort_by_key(|site| Reverse(site.bytes));
        ours.segments.append(&mut theirs.segments);
        ours.segments.sort_by_key(|segment| segment.address);
    }
    if let Some((ours, mut theirs)) = process.now.as_mut().zip(other.now) {
        ours.findings.append(&mut theirs.findings);
        for device in theirs.devices {
            match ours.devices.iter_mut().find(|own| own.index == device.index) {
                Some(own) => {
                    own.live_bytes = own.live_bytes.saturating_add(device.live_bytes);
                    own.reserved_bytes = own.reserved_bytes.saturating_add(device.reserved_bytes);
                }
                None => ours.devices.push(device),
            }
        }
    }
    process.simulated |= other.simulated;
    process.is_truncated |= other.is_truncated;
    process.unexplained_bytes = process.unexplained_bytes.max(other.unexplained_bytes);
    process.facts.append(&mut other.facts);
    process.out_of_memory.append(&mut other.out_of_memory);
    super::devices::judge_fit(process);
    process.misuse.append(&mut other.misuse);
    other.notes.retain(|note| !process.notes.contains(note));
    process.notes.append(&mut other.notes);
}

fn thin(process: &mut ProcessReport) {
    process.timeline = Vec::new();
    let now = process.now.iter_mut().flat_map(|now| &mut now.findings);
    for finding in process.findings.iter_mut().chain(now) {
        (finding.timeline, finding.origins) = (Vec::new(), Vec::new());
        finding.sites.iter_mut().for_each(|site| site.stack = Vec::new());
    }
    for device in &mut process.devices {
        (device.segments, device.peak_sites) = (Vec::new(), Vec::new());
        let largest = device.peak.iter_mut().flat_map(|peak| &mut peak.budget.largest);
        largest.for_each(|tensor| tensor.site.stack = Vec::new());
    }
}

/// What must be the same in like processes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    command: Vec<String>,
    /// Each alarm's verdict and lines.
    alarms: BTreeSet<(Verdict, Option<String>, Option<u32>)>,
    ran_out: bool,
    misused: bool,
    was_cut: bool,
}

impl Signature {
    fn of(process: &ProcessReport) -> Self {
        let alarms = process.findings.iter().filter(|finding| finding.is_alarm()).flat_map(|finding| {
            finding.sites.iter().map(|site| {
                let place = site.file.as_deref().map(file_name).or(site.function.as_deref());
                (finding.verdict, place.map(str::to_owned), site.line)
            })
        });
        Self {
            command: process.command.iter().map(|word| file_name(word).to_owned()).collect(),
            alarms: alarms.collect(),
            ran_out: !process.out_of_memory.is_empty(),
            misused: !process.misuse.is_empty(),
            was_cut: process.ending == Ending::Cut,
        }
    }
}

/// The live and leaked bytes of the first member, and the members.
type Alike = ([u64; 2], Vec<usize>);

#[derive(Default)]
struct Kinds(HashMap<Signature, Vec<Alike>>);

impl Kinds {
    /// Returns how many of its kind there now are.
    fn add(&mut self, process: &ProcessReport, index: usize) -> usize {
        let sizes = [live_bytes(process), process.leaked_bytes()];
        let kinds = self.0.entry(Signature::of(process)).or_default();
        let is_like =
            |theirs: &[u64; 2]| theirs.iter().zip(sizes).all(|(&theirs, ours)| is_near(theirs, ours));
        let at = kinds.iter().position(|(theirs, _)| is_like(theirs)).unwrap_or_else(|| {
            kinds.push((sizes, Vec::new()));
            kinds.len() - 1
        });
        kinds[at].1.push(index);
        kinds[at].1.len()
    }
}

fn is_near(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= (a.max(b) / 5).max(1 << 20)
}

fn live_bytes(process: &ProcessReport) -> u64 {
    total(process.devices.iter().map(|device| device.live_bytes))
}

fn groups(processes: &[ProcessReport]) -> Vec<Group> {
    let mut kinds = Kinds::default();
    for (index, process) in processes.iter().enumerate() {
        kinds.add(process, index);
    }
    let mut members: Vec<Vec<usize>> = kinds.0.into_values().flatten().map(|(_, members)| members).collect();
    members.sort_by_key(|members| (Reverse(members.len()), processes[members[0]].leaked_bytes(), members[0]));
    let usual = members.first().map(|members| &processes[members[0]]);
    let mut groups: Vec<Group> = members
        .into_iter()
        .map(|mut members| {
            let differs = usual.and_then(|usual| difference(&processes[members[0]], usual));
            let detailed = members.iter().position(|&at| !processes[at].timeline.is_empty()).unwrap_or(0);
            members[..=detailed].rotate_right(1);
            Group { processes: members, differs }
        })
        .collect();
    groups.sort_by_key(|group| {
        let process = &processes[group.processes[0]];
        let is_calm =
            process.leaked_bytes() == 0 && process.out_of_memory.is_empty() && process.misuse.is_empty();
        (is_calm, group.differs.is_none(), Reverse(process.leaked_bytes()))
    });
    groups
}

fn difference(process: &ProcessReport, usual: &ProcessReport) -> Option<String> {
    let (ours, theirs) = (Signature::of(process), Signature::of(usual));
    let place = |(verdict, file, line): &(Verdict, Option<String>, Option<u32>)| {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{} at {}{line}", verdict.name(), file.as_deref().unwrap_or("an unknown place"))
    };
    // Another program, such as a launcher, is not an odd rank.
    if ours.command != theirs.command {
        return None;
    }
    let versus = |what, ours, theirs| format!("{what} {}, against {}", size(ours), size(theirs));
    Some(if ours.ran_out != theirs.ran_out {
        if ours.ran_out { "ran out of memory" } else { "did not run out of memory" }.into()
    } else if let Some(alarm) = ours.alarms.difference(&theirs.alarms).next() {
        format!("{}, which the others lack", place(alarm))
    } else if let Some(alarm) = theirs.alarms.difference(&ours.alarms).next() {
        format!("no {}, which the others have", place(alarm))
    } else if ours.misused != theirs.misused {
        if ours.misused { "misused memory" } else { "did not misuse memory" }.into()
    } else if ours.was_cut != theirs.was_cut {
        if ours.was_cut { "was killed" } else { "was not killed" }.into()
    } else if !is_near(process.leaked_bytes(), usual.leaked_bytes()) {
        versus("leaks", process.leaked_bytes(), usual.leaked_bytes())
    } else if !is_near(live_bytes(process), live_bytes(usual)) {
        versus("holds", live_bytes(process), live_bytes(usual))
    } else {
        return None;
    })
}
