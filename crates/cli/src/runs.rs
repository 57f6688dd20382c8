//! Tells apart the runs whose captures share a folder.
//!
//! A *launch* is the processes of one `vramtrace run`, or one process that was traced without it. A job that
//! `srun` starts has a launch for each task. So several launches form one *run* if they overlap in time, or
//! if they follow each other and have different ranks.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use vramtrace::internal::ledger::{self, process};
use vramtrace_capture::{Ending, Process};

/// The length of the hexadecimal id that `vramtrace run` puts at the end of its captures' names.
const LAUNCH_ID_DIGITS: usize = 12;

/// Which of a folder's runs to read.
#[derive(Clone, Copy, Debug, Default)]
pub enum Choice {
    #[default]
    Newest,
    /// The oldest is 1.
    Numbered(usize),
    All,
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "newest" => Ok(Self::Newest),
            "all" => Ok(Self::All),
            _ => text.parse().map(Self::Numbered).map_err(|_| "expected a number, newest or all"),
        }
    }
}

pub struct Runs {
    /// The captures of each run, oldest run first.
    pub runs: Vec<Vec<PathBuf>>,
    /// Captures that cannot be read and may be of any run.
    pub unplaced: Vec<PathBuf>,
}

impl Runs {
    pub fn of(files: &[PathBuf]) -> Self {
        let mut by_launch = HashMap::<_, Run>::new();
        for file in files {
            let launch = by_launch.entry(launch_id(file).ok_or(file)).or_default();
            launch.files.push(file.clone());
            if let Ok(process) = ledger::read_process(file) {
                launch.absorb(Run::of(&process));
            }
        }
        let (mut launches, unplaced): (Vec<_>, Vec<_>) = by_launch.into_values().partition(Run::is_dated);
        launches.sort_by_key(|launch| (launch.began, launch.ended));
        let concurrent = join_neighbours(launches, |run, next| {
            next.began <= run.ended || !run.processes.is_disjoint(&next.processes)
        });
        // Tasks need not overlap: they may be short, or their hosts' clocks may differ.
        let runs = join_neighbours(concurrent, |run, next| {
            !run.ranks.is_empty() && !next.ranks.is_empty() && run.ranks.is_disjoint(&next.ranks)
        });
        Self {
            runs: runs.into_iter().map(|run| run.files).collect(),
            unplaced: unplaced.into_iter().flat_map(|launch| launch.files).collect(),
        }
    }
}

/// One launch, or several that belong together.
struct Run {
    files: Vec<PathBuf>,
    /// In Unix milliseconds.
    began: u64,
    ended: u64,
    ranks: BTreeSet<u32>,
    /// Each process's host, pid and start time. A process that calls `exec` has two captures but one entry
    /// here.
    processes: BTreeSet<(String, u32, u64)>,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            began: u64::MAX,
            ended: 0,
            ranks: BTreeSet::new(),
            processes: BTreeSet::new(),
        }
    }
}

impl Run {
    fn of(process: &Process) -> Self {
        let began = process.began_unix_millis;
        // For a process on another host, we know only when it last wrote its capture.
        let is_running = process.ending == Ending::Running && process::is_from_this_host(process);
        let ended = if is_running { u64::MAX } else { began.saturating_add(process.millis) };
        let processes = [(process.host.clone(), process.pid, process.start_ticks)].into();
        Self { files: Vec::new(), began, ended, ranks: process.rank.into_iter().collect(), processes }
    }

    fn is_dated(&self) -> bool {
        self.began <= self.ended
    }

    fn absorb(&mut self, other: Self) {
        (self.began, self.ended) = (self.began.min(other.began), self.ended.max(other.ended));
        self.files.extend(other.files);
        self.ranks.extend(other.ranks);
        self.processes.extend(other.processes);
    }
}

fn join_neighbours(parts: Vec<Run>, belongs: impl Fn(&Run, &Run) -> bool) -> Vec<Run> {
    let mut joined = Vec::<Run>::new();
    for part in parts {
        match joined.last_mut() {
            Some(run) if belongs(run, &part) => run.absorb(part),
            _ => joined.push(part),
        }
    }
    joined
}

/// The id at the end of a capture's name. Without `vramtrace run` the name ends in a number that is unique to
/// the process, which then counts as a launch of its own.
fn launch_id(file: &Path) -> Option<&str> {
    let (_, id) = file.file_stem()?.to_str()?.rsplit_once('-')?;
    (id.len() == LAUNCH_ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
}
