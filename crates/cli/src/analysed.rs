//! From capture files to one report, and the gate's verdict on it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use vramtrace::internal::options::Options;
use vramtrace_analysis::{self as analysis, ProcessReport, Report, Settings};
use vramtrace_capture::AttachMode;
use vramtrace_capture::Capture;
use vramtrace_snapshot::Events;

use crate::failure::{Failure, Result};
use crate::inputs::{Selection, ask_running, open};
use crate::snapshots;
use crate::terminal::{Progress, say};

const MAX_READERS: usize = 16;
const MAX_FAILURES_SHOWN: usize = 5;

/// Catches a panic, so that a bug on one file loses neither the other files nor the program's exit status.
fn analyse(file: &Path) -> Result<ProcessReport> {
    std::panic::catch_unwind(|| open(file, Events::Recent).map(|capture| analysis::analyse_process(&capture)))
        .unwrap_or_else(|_| {
            Err(Failure::new(format_args!("{}: vramtrace failed on this file", file.display())))
        })
}

pub fn analysis_settings(options: &Options) -> Result<Settings> {
    Settings::new(options.leak_threshold, options.suppressions.as_deref()).map_err(Failure::new)
}

/// A report on the files that could be read.
pub struct Analysed {
    pub report: Report,
    failures: Vec<Failure>,
    files: HashMap<ProcessKey, PathBuf>,
}

type ProcessKey = (String, u32, u64, Option<u32>, Vec<String>, AttachMode);

fn key(process: &ProcessReport) -> ProcessKey {
    (
        process.host.clone(),
        process.pid,
        process.start_ticks,
        process.rank,
        process.command.clone(),
        process.way,
    )
}

impl Analysed {
    /// Reads in parallel, yet merges in order and holds only a few captures at a time.
    pub fn new(files: &[PathBuf], settings: &Settings) -> Self {
        let readers =
            thread::available_parallelism().map_or(1, usize::from).min(MAX_READERS).min(files.len());
        let mut progress = Progress::new("reading capture", files.len());
        let (mut failures, mut sources) = (Vec::new(), HashMap::new());
        let mut report = thread::scope(|scope| {
            let start_reader = |first| {
                let (sender, receiver) = mpsc::sync_channel(2);
                scope.spawn(move || {
                    let mut share = files.iter().skip(first).step_by(readers);
                    share.try_for_each(|file| sender.send(analyse(file)).ok())
                });
                receiver
            };
            let queues: Vec<_> = (0..readers).map(start_reader).collect();
            let processes = files.iter().zip(queues.iter().cycle()).filter_map(|(file, queue)| {
                let mut process = progress.receive(queue)?.map_err(|failure| failures.push(failure)).ok()?;
                // Only processes with the same command are compared as ranks.
                if process.way == AttachMode::Snapshot && process.rank.is_some() && files.len() > 1 {
                    process.command = vec![snapshots::name_for_every_rank(file)];
                }
                sources.insert(key(&process), file.clone());
                Some(process)
            });
            analysis::merge(processes, settings)
        });
        report.unreadable_captures = failures.len();
        Self { report, failures, files: sources }
    }

    /// Like `new`, for the files that a user named. Having read none of them is a failure.
    pub fn of_selection(selection: &Selection, settings: &Settings) -> Result<Self> {
        ask_running(&selection.files);
        let mut analysed = Self::new(&selection.files, settings);
        if analysed.report.processes.is_empty() && !analysed.failures.is_empty() {
            return Err(analysed.failures.swap_remove(0));
        }
        analysed.name_failures();
        // Every format shows this process first, with its notes.
        if let Some(first) = analysed.report.groups.first().map(|group| group.processes[0]) {
            analysed.report.processes[first].notes.extend_from_slice(&selection.notes);
        }
        Ok(analysed)
    }

    pub fn capture_of(&self, process: &ProcessReport) -> Option<Capture> {
        open(self.files.get(&key(process))?, Events::Recent).ok()
    }

    pub fn name_failures(&self) {
        for failure in self.failures.iter().take(MAX_FAILURES_SHOWN) {
            say(format_args!("{}; it is left out", failure.message));
        }
        if self.failures.len() > MAX_FAILURES_SHOWN {
            say(format_args!("{} more could not be read", self.failures.len() - MAX_FAILURES_SHOWN));
        }
    }

    /// Returns the exit status under `--fail-on-leak`.
    pub fn gate(&self) -> u8 {
        let gate = self.report.gate();
        gate.message().into_iter().for_each(say);
        gate.status()
    }
}
