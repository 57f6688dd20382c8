//! Finds the processes to watch, and reads one of them again and again. It never writes their files.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use vramtrace::internal::ledger::{self, Resolver};
use vramtrace_analysis::{ProcessReport, analyse_process};
use vramtrace_capture::Ending;

use crate::failure::{Failure, Result};
use crate::inputs::{self, HOLDERS_TIMEOUT};

/// Finding holders pauses the job, so `top` asks for them on its own at most this often.
const MIN_ASK_INTERVAL: Duration = Duration::from_secs(30);

pub enum Target {
    Everything,
    Pid(u32),
    Captures(PathBuf),
}

impl Target {
    /// A folder may be named with a number, as a Slurm job's often is.
    pub fn named(name: Option<&Path>) -> Self {
        let Some(name) = name else { return Self::Everything };
        let pid = name.to_str().and_then(|name| name.parse().ok());
        let by_pid = pid.map(Self::Pid).filter(|target| !name.exists() || target.files().is_ok());
        by_pid.unwrap_or_else(|| Self::Captures(name.to_owned()))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let (ancestor, nobody) = match self {
            Self::Captures(path) => return inputs::files(std::slice::from_ref(path)),
            Self::Everything => (None, "no process of yours is being traced on this machine".to_owned()),
            Self::Pid(pid) => {
                (Some(*pid), format!("process {pid} is not being traced, nor is any that it started"))
            }
        };
        let is_wanted =
            |pid| ancestor.is_none_or(|it| std::iter::successors(Some(pid), parent_of).any(|pid| pid == it));
        let files: Vec<_> =
            ledger::running().into_iter().filter(|(pid, _)| is_wanted(*pid)).map(|it| it.1).collect();
        if files.is_empty() {
            return Err(Failure::new(format_args!(
                "{nobody}; tracing shows from a program's first allocation"
            )));
        }
        Ok(files)
    }
}

fn parent_of(pid: &u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

pub enum Request {
    /// Switches to a later or an earlier process.
    Turn(isize),
    Holders,
}

pub struct View {
    pub process: ProcessReport,
    /// The process's index among those watched.
    pub position: usize,
    pub count: usize,
}

pub struct Watcher {
    target: Target,
    /// A process that ends stays in the list, with its last state.
    files: Vec<PathBuf>,
    position: usize,
    /// Caches the symbols of the process at `position`.
    resolver: Resolver,
    /// That process's event count at the last reading. `is_idle_job` is set if it was the same at the reading
    /// before.
    events: Option<u64>,
    is_idle_job: bool,
    asked_at: Option<Instant>,
}

impl Watcher {
    pub fn new(target: Target) -> Result<Self> {
        let (files, resolver) = (target.files()?, Resolver::default());
        Ok(Self { files, target, position: 0, resolver, events: None, is_idle_job: false, asked_at: None })
    }

    pub fn serve(mut self, interval: Duration, requests: &Receiver<Request>, views: &Sender<Result<View>>) {
        let mut pause = interval;
        loop {
            let outcome = match requests.recv_timeout(pause) {
                Ok(request) => self.handle(&request),
                Err(RecvTimeoutError::Timeout) => {
                    self.ask_if_idle();
                    Ok(())
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let began = Instant::now();
            if views.send(outcome.and_then(|()| self.look())).is_err() {
                return;
            }
            // Reading takes at most a quarter of the time, to leave the processors to the job.
            pause = interval.max(began.elapsed() * 3);
        }
    }

    /// Refreshes the holders of an idle job, such as a notebook. Deleting a variable may free nothing, so its
    /// holders can change while no event is recorded.
    fn ask_if_idle(&mut self) {
        if self.is_idle_job && self.asked_at.is_none_or(|time| time.elapsed() >= MIN_ASK_INTERVAL) {
            ledger::ask(&self.files[self.position], HOLDERS_TIMEOUT);
            self.asked_at = Some(Instant::now());
        }
    }

    fn handle(&mut self, request: &Request) -> Result<()> {
        match request {
            Request::Turn(by) => {
                self.position = (self.position as isize + by).rem_euclid(self.files.len() as isize) as usize;
                (self.resolver, self.events, self.asked_at) = (Resolver::default(), None, None);
                Ok(())
            }
            Request::Holders if ledger::ask(&self.files[self.position], HOLDERS_TIMEOUT) => Ok(()),
            Request::Holders => Err(Failure::new("the process did not answer")),
        }
    }

    pub fn look(&mut self) -> Result<View> {
        let mut found = self.target.files().unwrap_or_default();
        found.retain(|file| !self.files.contains(file));
        self.files.extend(found);

        let mut capture = ledger::read(&self.files[self.position]).map_err(Failure::new)?;
        self.resolver.resolve(&mut capture);
        let is_still = self.events.replace(capture.process.events) == Some(capture.process.events);
        self.is_idle_job = is_still && capture.process.ending == Ending::Running && !capture.walks.is_empty();
        Ok(View { process: analyse_process(&capture), position: self.position, count: self.files.len() })
    }
}
