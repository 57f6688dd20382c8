//! Stream order: what each stream's next work comes after, what the host knows to be finished, and the
//! work that a host function holds up.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::{Clock, Stamp};
use crate::abi::{NOT_READY, Result, require};
use crate::config::config;
use crate::context::CONTEXTS;
use crate::gpu::{self, Gpu, Locked, PROGRESS};
use crate::thread;

/// How many queries return `NOT_READY` before pending work completes. A program that only polls must still
/// finish.
pub static POLLS_BEFORE_DONE: AtomicU32 = AtomicU32::new(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Blocking {
    Legacy,
    /// Synchronises with the legacy stream.
    Yes,
    No,
}

pub struct Timeline {
    pub context: u64,
    pub blocking: Blocking,
    /// This stream's work so far, and all that it waited for.
    pub clock: Clock,
    pub polls: u32,
    pub destroyed: bool,
    submitted: u64,
    finished: u64,
}

pub type Effect = Box<dyn FnOnce() + Send>;

pub enum Action {
    Device(Effect),
    /// Runs on a thread of its own, since it may block.
    Host(Effect),
}

pub struct Blocked {
    stamp: Stamp,
    after: Clock,
    /// `None` while a host function runs.
    action: Option<Action>,
}

impl Gpu {
    pub fn open_timeline(&mut self, stream: u64, context: u64, blocking: Blocking) {
        let clock = Clock::default();
        let timeline =
            Timeline { context, blocking, clock, polls: 0, destroyed: false, submitted: 0, finished: 0 };
        self.timelines.insert(stream, timeline);
        if let (Blocking::Yes, Some(context)) = (blocking, self.contexts.get_mut(&context)) {
            context.blocking_streams.push(stream);
        }
    }

    /// Ends a stream's timeline. Its work stays pending.
    pub fn close_timeline(&mut self, stream: u64) {
        self.timelines.entry(stream).and_modify(|timeline| timeline.destroyed = true);
        self.forget_if_over(stream);
    }

    fn forget_if_over(&mut self, stream: u64) {
        let over = |timeline: &&Timeline| timeline.destroyed && timeline.finished == timeline.submitted;
        if let Some(context) = self.timelines.get(&stream).filter(over).map(|timeline| timeline.context) {
            self.timelines.remove(&stream);
            self.contexts
                .entry(context)
                .and_modify(|context| context.blocking_streams.retain(|id| *id != stream));
        }
    }

    pub fn is_finished(&self, stamp: Stamp) -> bool {
        self.timelines.get(&stamp.stream).is_none_or(|timeline| timeline.finished >= stamp.tick)
    }

    /// All that the stream's next work comes after.
    pub fn frontier(&self, stream: u64) -> Clock {
        let Some(timeline) = self.timelines.get(&stream) else { return Clock::default() };
        let context = &self.contexts[&timeline.context];
        let mut clock = timeline.clock.clone();
        clock.join(&context.barrier);
        if context.owner != timeline.context {
            clock.join(&self.contexts[&context.owner].barrier);
        }
        let implicit: &[u64] = match timeline.blocking {
            Blocking::Legacy => &context.blocking_streams,
            Blocking::Yes => std::slice::from_ref(&context.legacy_stream),
            Blocking::No => &[],
        };
        implicit.iter().for_each(|other| clock.join(&self.timelines[other].clock));
        clock.0.retain(|stamp| !self.is_finished(*stamp));
        clock
    }

    /// All the work of a context's streams, and of its green contexts'.
    pub fn context_clock(&self, context: u64) -> Clock {
        let mut clock = self.contexts.get(&context).map(|state| state.barrier.clone()).unwrap_or_default();
        self.timelines
            .values()
            .filter(|timeline| self.is_within(timeline.context, context))
            .for_each(|timeline| clock.join(&timeline.clock));
        clock
    }

    /// Puts the stream's later work after `other`, and returns all that it now comes after.
    pub fn order_after(&mut self, stream: u64, other: &Clock) -> Clock {
        let mut clock = self.frontier(stream);
        clock.join(other);
        self.timelines.entry(stream).and_modify(|timeline| timeline.clock = clock.clone());
        clock
    }

    /// Adds one piece of work to a stream, and returns its stamp and the work that it is ordered after.
    pub fn advance(&mut self, stream: u64) -> (Stamp, Clock) {
        let mut clock = self.frontier(stream);
        let mut stamp = Stamp { stream, tick: 0 };
        if let Some(timeline) = self.timelines.get_mut(&stream).filter(|_| gpu::tracking()) {
            timeline.submitted += 1;
            stamp.tick = timeline.submitted;
            clock.add(stamp);
            timeline.clock.0.clone_from(&clock.0);
        }
        (stamp, clock)
    }

    pub fn is_held_up(&self, clock: &Clock) -> bool {
        self.blocked.iter().any(|blocked| clock.covers(blocked.stamp))
    }

    pub fn perform(&mut self, stamp: Stamp, after: Clock, action: Action) {
        match action {
            Action::Device(effect) if !self.is_held_up(&after) => effect(),
            Action::Device(_) => self.blocked.push_back(Blocked { stamp, after, action: Some(action) }),
            Action::Host(_) => {
                self.blocked.push_back(Blocked { stamp, after, action: Some(action) });
                self.run_unblocked();
            }
        }
    }

    fn run_unblocked(&mut self) {
        let mut index = 0;
        while let Some(work) = self.blocked.get(index) {
            let (stamp, held_up) =
                (work.stamp, self.blocked.range(..index).any(|other| work.after.covers(other.stamp)));
            match self.blocked[index].action.take_if(|_| !held_up) {
                Some(Action::Device(effect)) => {
                    effect();
                    self.blocked.remove(index);
                    continue;
                }
                Some(Action::Host(effect)) => {
                    drop(std::thread::spawn(move || run_host_function(stamp, effect)))
                }
                None => {}
            }
            index += 1;
        }
    }

    fn mark_finished(&mut self, clock: &Clock) {
        for stamp in &clock.0 {
            if let Some(timeline) =
                self.timelines.get_mut(&stamp.stream).filter(|timeline| timeline.finished < stamp.tick)
            {
                (timeline.finished, timeline.polls) = (stamp.tick, 0);
                self.forget_if_over(stamp.stream);
            }
        }
    }

    /// Answers a query that has been asked `polls` times before.
    pub fn poll(&mut self, clock: &Clock, polls: u32) -> Result {
        let polls_needed = if config().checks { POLLS_BEFORE_DONE.load(Relaxed) } else { 0 };
        let waited = polls >= polls_needed && polls_needed != u32::MAX && !self.is_held_up(clock);
        require(waited || clock.0.iter().all(|stamp| self.is_finished(*stamp)), NOT_READY)?;
        self.mark_finished(clock);
        Ok(())
    }
}

fn run_host_function(stamp: Stamp, function: Effect) {
    thread::with(|thread| thread.in_host_function.set(true));
    function();
    let mut gpu = gpu::lock();
    gpu.blocked.retain(|work| (work.stamp.stream, work.stamp.tick) != (stamp.stream, stamp.tick));
    gpu.run_unblocked();
    PROGRESS.notify_all();
}

/// Makes the host wait for some work. The lock is released while a host function blocks that work.
pub fn finish(gpu: &mut Locked, clock: &Clock) {
    while gpu.is_held_up(clock) {
        PROGRESS.wait(gpu);
    }
    gpu.mark_finished(clock);
}

/// Blocks while a host function holds up the device's present work, but leaves that work pending.
pub fn stall_behind_device(gpu: &mut Locked, device: usize) {
    if gpu.blocked.is_empty() {
        return;
    }
    let mut clock = Clock::default();
    for context in CONTEXTS.iter().filter(|context| context.id() != 0 && context.device() == device) {
        clock.join(&gpu.context_clock(context.id()));
    }
    while gpu.is_held_up(&clock) {
        PROGRESS.wait(gpu);
    }
}

pub fn finish_context(gpu: &mut Locked, context: u64) {
    if gpu::tracking() {
        let clock = gpu.context_clock(context);
        finish(gpu, &clock);
    }
}
