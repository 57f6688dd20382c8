//! A sweep checks every guarded block. It runs for a report, when memory is short, and before a context or the
//! process ends.

use std::sync::{Arc, Once, mpsc};
use std::time::Duration;

use super::super::{Engine, recorder};
use super::{Guard, Stacks, State, is_on, note_failure};
use crate::allocator::record;
use crate::cuda::types::Ordinal;
use crate::cuda::{Context, Status};
use crate::stack::thread::with_signals_blocked;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Freed {
    Keep,
    Release,
}

impl Engine {
    /// Waits for the devices, and checks every zone and all that is in quarantine.
    pub fn check_guards(&self) {
        self.guarded_contexts().iter().for_each(|context| _ = self.sweep(context, Freed::Keep));
    }

    /// Checks and empties a device's quarantines. Returns whether they held anything.
    pub(in crate::allocator::engine) fn release_quarantine(&self, device: Ordinal) -> bool {
        let contexts = self.guarded_contexts();
        let on_device = contexts.iter().filter(|context| context.device == device);
        on_device.fold(false, |any, context| self.sweep(context, Freed::Release) | any)
    }

    /// The context may be about to end, and its kernels with it.
    pub(in crate::allocator::engine) fn check_guards_of(&self, context: &Arc<Context>) {
        if is_on() && self.guard.lock().existing_checker(context).is_some() {
            sweep_unless_busy(Arc::clone(context), Freed::Release);
        }
    }

    /// The context has ended. A pool's blocks outlive it, and are checked when they are freed.
    pub(in crate::allocator::engine) fn forget_guards_of(&self, context: &Context) {
        let Some(mut guard) = is_on().then(|| self.guard.lock()) else { return };
        guard.checkers.remove(&context.id);
        guard.blocks.retain(|&base, block| match (block.home, block.state) {
            _ if block.context.id != context.id => true,
            (Some(home), State::Quarantined(_)) => {
                let _ = home.pool.free_now(base, |_| ());
                false
            }
            (home, _) => home.is_some(),
        });
    }

    /// Call after the program has waited for the device. Faults are printed now, in case one is about to crash
    /// the program.
    #[inline]
    pub(in crate::allocator::engine) fn collect_guards(&self) {
        if is_on() {
            self.guard.lock().checkers.values_mut().flatten().for_each(|checker| checker.collect(false));
        }
    }

    fn guarded_contexts(&self) -> Vec<Arc<Context>> {
        let Some(guard) = is_on().then(|| self.guard.lock()) else { return Vec::new() };
        guard.checkers.values().flatten().map(|checker| Arc::clone(&checker.side.queue.context)).collect()
    }

    /// Returns whether it released anything.
    fn sweep(&self, context: &Context, freed: Freed) -> bool {
        // Other threads go on. Only the poison queued by now is sure to be in place after the wait.
        let settled = self.guard.lock().clock;
        let Some(waited) = self.captures.unless_open(|| context.synchronize()) else { return false };
        let swept = waited.and_then(|()| self.guard.lock().sweep(context, settled, freed));
        let released = swept.inspect_err(|&status| note_failure(Err(status))).unwrap_or_default();
        for block in &released {
            match block.home {
                Some(home) => _ = home.pool.free_now(block.span.base, |_| ()),
                None => self.give_to_driver(context, block.span.base),
            }
        }
        !released.is_empty()
    }
}

impl Guard {
    fn sweep(
        &mut self,
        context: &Context,
        settled: u64,
        freed: Freed,
    ) -> Result<Vec<super::Guarded>, Status> {
        let Some(Some(checker)) = self.checkers.get_mut(&context.id) else { return Ok(Vec::new()) };
        checker.collect(true);
        let side = Arc::clone(&checker.side);
        let queue = &side.queue;
        let mut blocks =
            self.blocks.values().filter(|block| block.context.id == context.id && block.filled <= settled);
        // Each range is poisoned again after its check, so that a fault is reported once.
        let queued = blocks.try_for_each(|block| match block.state {
            State::Live(ticket) => {
                let allocated = recorder::origin_of(ticket).unwrap_or_default();
                checker.inspect_zones(queue, block.span, Stacks { allocated, ..Stacks::default() })?;
                block.span.zones().try_for_each(|zone| checker.inspector.poison(queue, zone))
            }
            State::Quarantined(_) => {
                checker.inspect_freed(queue, block.span, block.state)?;
                checker.inspector.poison(queue, block.span.whole())
            }
            State::Freeing => Ok(()),
        });
        checker.inspector.finish_side().and(queued)?;
        checker.collect(true);

        let mut released = Vec::new();
        for quarantine in
            [&mut checker.pooled, &mut checker.whole].into_iter().filter(|_| freed == Freed::Release)
        {
            while let Some((span, _)) = quarantine.held.front()
                && self.blocks.get(&span.base).is_none_or(|block| block.filled <= settled)
            {
                released.extend(quarantine.oldest().and_then(|(span, _)| self.blocks.remove(&span.base)));
            }
        }
        Ok(released)
    }
}

/// Sweeps during a call that would not otherwise wait for the device. The sweep has its own thread and a
/// timeout, so an endless kernel cannot hang the call.
fn sweep_unless_busy(context: Arc<Context>, freed: Freed) {
    let Some(engine) = Engine::running() else { return };
    // The channel has no buffer, so the sweep begins only if this thread is still waiting.
    let (idle, wait) = mpsc::sync_channel(0);
    let sweep = move || {
        let _ = engine.captures.unless_open(|| context.synchronize());
        if idle.send(()).is_ok() {
            engine.sweep(&context, freed);
        }
    };
    match with_signals_blocked(|| std::thread::Builder::new().name("vramtrace-guard".into()).spawn(sweep)) {
        Ok(sweeper) if wait.recv_timeout(TIMEOUT).is_ok() => _ = sweeper.join(),
        Ok(_) => record::warn("guard mode could not make a last check: the device stayed busy"),
        Err(error) => record::warn(&format!("guard mode could not start a thread for a last check: {error}")),
    }
}

/// Registered after the driver has started, so it runs before the driver's own exit handlers.
pub(super) fn check_at_exit() {
    extern "C" fn at_exit() {
        let contexts = Engine::running().map(Engine::guarded_contexts).unwrap_or_default();
        contexts.into_iter().for_each(|context| sweep_unless_busy(context, Freed::Keep));
    }

    static REGISTERED: Once = Once::new();
    // SAFETY: glibc runs the handler before it unloads the code that registered it.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}
