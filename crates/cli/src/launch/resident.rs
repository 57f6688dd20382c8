//! Follows the resident memory of a program and its children from outside, which costs them nothing.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use vramtrace_analysis::words::size;

const FIRST_SPACING: Duration = Duration::from_millis(25);
/// When a process has this many readings, every other one is dropped and the spacing doubles.
const MAX_READINGS: usize = 128;
const MIN_READINGS: usize = 12;
const MIN_GROWTH: u64 = 32 << 20;
const MAX_PROCESSES: usize = 256;

#[derive(Clone, Copy)]
struct Reading {
    at: Duration,
    /// Resident anonymous memory.
    bytes: u64,
}

#[derive(Default)]
struct ProcessReadings {
    name: String,
    library_bytes: u64,
    /// The readings since the process last loaded a library, which is taken as the end of its start-up.
    readings: Vec<Reading>,
}

pub struct Resident {
    began: Instant,
    spacing: Duration,
    due: Duration,
    running: BTreeMap<u32, ProcessReadings>,
    /// The processes that have ended and whose memory grew.
    ended: Vec<(u32, ProcessReadings)>,
}

impl Default for Resident {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            spacing: FIRST_SPACING,
            due: FIRST_SPACING,
            running: BTreeMap::new(),
            ended: Vec::new(),
        }
    }
}

impl Resident {
    /// Takes readings if they are due, and says how long until they next are.
    pub fn look(&mut self, program: u32) -> Duration {
        let now = self.began.elapsed();
        if now >= self.due {
            self.read_family(program, now);
            self.due = now + self.spacing;
        }
        self.due - now
    }

    fn read_family(&mut self, program: u32, now: Duration) {
        let mut before = std::mem::take(&mut self.running);
        let mut waiting = vec![program];
        while let Some(pid) = waiting.pop().filter(|_| self.running.len() < MAX_PROCESSES) {
            let Ok(status) = fs::read(format!("/proc/{pid}/status")) else { continue };
            let mut history = before.remove(&pid).unwrap_or_default();
            history.add(&String::from_utf8_lossy(&status), now);
            self.running.insert(pid, history);
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
            waiting.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        let room = MAX_PROCESSES - self.ended.len();
        self.ended
            .extend(before.into_iter().filter(|(_, history)| growth(&history.readings).is_some()).take(room));

        if self.running.values().any(|history| history.readings.len() >= MAX_READINGS) {
            self.spacing *= 2;
            for history in self.running.values_mut() {
                history.readings = history.readings.iter().copied().step_by(2).collect();
            }
        }
    }

    /// Describes the process that grew most, among those that `wanted` accepts.
    pub fn largest_growth(&self, wanted: impl Fn(u32) -> bool) -> Option<String> {
        let all = self.running.iter().chain(self.ended.iter().map(|(pid, history)| (pid, history)));
        let grown = all
            .filter(|(pid, _)| wanted(**pid))
            .filter_map(|(pid, it)| Some((pid, &it.name, growth(&it.readings)?)));
        let (pid, name, (first, last)) =
            grown.max_by_key(|(_, _, (first, last))| last.bytes - first.bytes)?;
        Some(format!(
            "the resident memory of {name} (pid {pid}) kept growing, by {} in {:.1} s; run it with --host to see where",
            size(last.bytes - first.bytes),
            (last.at - first.at).as_secs_f64(),
        ))
    }
}

impl ProcessReadings {
    fn add(&mut self, status: &str, at: Duration) {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let bytes = |name| Some(field(name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10);
        // A zombie process has neither field.
        let (Some(bytes), Some(library_bytes)) = (bytes("RssAnon:"), bytes("VmLib:")) else { return };
        self.name = field("Name:").unwrap_or_default().to_owned();
        if std::mem::replace(&mut self.library_bytes, library_bytes) < library_bytes {
            self.readings.clear();
        }
        self.readings.push(Reading { at, bytes });
    }
}

/// Returns the lowest readings of the first and last quarters, if the lowest rose from each quarter to the
/// next. Using the lowest ignores temporary memory. The last readings are left out, because they are of
/// teardown.
fn growth(readings: &[Reading]) -> Option<(Reading, Reading)> {
    if readings.len() < MIN_READINGS {
        return None;
    }
    let peak = readings.iter().enumerate().max_by_key(|(_, reading)| reading.bytes)?.0;
    let readings = &readings[..(peak + 1).max(readings.len() * 2 / 3)];
    let quarter = |index: usize| &readings[readings.len() * index / 4..readings.len() * (index + 1) / 4];
    let lows: Vec<_> =
        (0..4).filter_map(|index| quarter(index).iter().copied().min_by_key(|low| low.bytes)).collect();
    let total = lows[3].bytes.checked_sub(lows[0].bytes).filter(|&total| total >= MIN_GROWTH)?;
    lows.windows(2).all(|pair| pair[1].bytes >= pair[0].bytes + total / 10).then_some((lows[0], lows[3]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grows(mebibytes: impl Fn(u64) -> u64, libraries: impl Fn(u64) -> u64) -> bool {
        let mut history = ProcessReadings::default();
        for at in 0..100 {
            let status =
                format!("Name:\tx\nRssAnon:\t {} kB\nVmLib:\t {} kB\n", mebibytes(at) << 10, libraries(at));
            history.add(&status, Duration::from_secs(at));
        }
        growth(&history.readings).is_some()
    }

    #[test]
    fn only_growth_that_goes_on_after_start_up_counts() {
        let loaded = |_| 1;
        assert!(grows(|at| 100 + at * 2 + at % 3 * 200, loaded));
        assert!(grows(|at| if at < 85 { at * 5 } else { 10 }, loaded), "freed at exit");
        assert!(!grows(|at| at.min(30) * 20, loaded), "levels off");
        assert!(!grows(|at| at % 10 * 100, loaded), "comes and goes");
        assert!(!grows(|at| at / 10, loaded), "too little");
        assert!(!grows(|at| at.min(80) * 5, |at| at.min(80)), "imports");
    }
}
