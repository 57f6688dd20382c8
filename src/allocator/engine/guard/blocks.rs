//! A guarded block's life: poisoned when made, checked and poisoned when freed, checked when released.

use std::sync::Arc;

use super::super::pass_through::Request;
use super::super::streams::Stream;
use super::super::{Allocation, Engine, recorder};
use super::{Guard, Guarded, Span, Stacks, State, ZONE, is_on, note_failure};
use crate::allocator::record::{self, ThisThread, Ticket};
use crate::cuda::{Context, Fence, Status, loader};
use crate::options::Options;
use vramtrace_capture::{Fault, Kind, OwnerId, Space};

/// How the program freed a block.
#[derive(Clone, Copy)]
pub(in crate::allocator::engine) enum Free<'a> {
    /// `cuMemFreeAsync` of a pool's block.
    Ordered(&'a Arc<Stream>),
    /// `cuMemFree`
    Now,
}

impl Engine {
    /// What the slow path calls in place of [`Stream::serve`].
    pub(in crate::allocator::engine) fn serve_slowly(
        &self,
        stream: &Stream,
        bytes: u64,
        owner: OwnerId,
    ) -> Result<Allocation, Status> {
        let context = &stream.queue.context;
        if !is_on() || self.guard.lock().checker(self, context).is_none() {
            return stream.serve(ThisThread::get(), bytes, owner);
        }
        let origin = recorder::origin(recorder::space(Kind::Pooled, context.device), owner);
        let base = stream.serve_unrecorded(Span::padded(bytes)?.saturating_add(ZONE))?;
        let span = Span { base, address: base + ZONE, bytes };
        let mut guard = self.guard.lock();
        let poisoned = guard.existing_checker(context).ok_or(Status::INVALID_CONTEXT).and_then(|checker| {
            checker.collect(false);
            checker.inspector.poison(&stream.queue, span.whole())
        });
        if let Err(status) = poisoned {
            let _ = stream.take_back(stream.home, base);
            return Err(status);
        }
        let ticket = recorder::allocated(origin, span.address, bytes, stream.queue.id);
        guard.live.entry(context.device).or_default().add(span);
        let (home, context, filled) = (Some(stream.home), Arc::clone(context), guard.tick());
        guard.blocks.insert(base, Guarded { span, home, context, filled, state: State::Live(ticket) });
        Ok(Allocation { address: span.address, ticket })
    }

    /// `cuMemAlloc`, unless it is not to be guarded. With no zone in front, its address can be exported.
    pub(in crate::allocator::engine) fn allocate_guarded(&self, bytes: u64) -> Option<Result<u64, Status>> {
        if !is_on() || bytes == 0 || self.captures.any_open() {
            return None;
        }
        if loader::pytorch_is_loaded() && !Options::get().serve {
            record::warn("guard mode does not check PyTorch's tensors without --serve");
            return None;
        }
        let context = self.current_context().ok()?;
        self.guard.lock().checker(self, &context)?;
        let request = Request::in_current_context(self, Kind::Direct, bytes);
        let allocated = self.pass(request, &|| self.driver.allocate(Span::padded(bytes)?));
        Some(allocated.and_then(|Allocation { address, ticket }| {
            let span = Span { base: address, address, bytes };
            let mut guard = self.guard.lock();
            let checker = guard.existing_checker(&context).ok_or(Status::INVALID_CONTEXT)?;
            // The program may use it on any stream as soon as we return.
            let poisoned = checker.inspector.poison(&checker.side.queue, span.whole());
            if let Err(status) = poisoned.and_then(|()| checker.inspector.finish_side()) {
                drop(guard);
                let _ = self.pass_free(address, &|| self.driver.free(address).into());
                return Err(status);
            }
            let (filled, state) = (guard.tick(), State::Live(ticket));
            guard.blocks.insert(address, Guarded { span, home: None, context, filled, state });
            Ok(address)
        }))
    }

    /// Frees the block, if it is a guarded one.
    pub(in crate::allocator::engine) fn free_guarded(
        &self,
        address: u64,
        how: Free,
    ) -> Option<Result<(), Status>> {
        let Freeing { span, is_pooled, context, stacks, ticket } = match self.begin_free(address)? {
            Ok(freeing) => freeing,
            Err(status) => return Some(Err(status)),
        };
        if is_pooled {
            recorder::freed(ticket);
        } else if self.drain(&context) {
            let _ = self.pass_free(address, &|| Status::SUCCESS);
        } else {
            // It may still be in use, so it cannot be poisoned. The driver's own free deals with that.
            let mut guard = self.guard.lock();
            guard.blocks.remove(&span.base);
            let checker = guard.existing_checker(&context)?;
            let queued = checker.inspect_zones(&checker.side.queue.clone(), span, stacks);
            note_failure(queued.and_then(|()| checker.inspector.finish_side()));
            return None;
        }
        let mut guard = self.guard.lock();
        match self.quarantine(&mut guard, span, stacks, &context, how) {
            Ok(evicted) => {
                drop(guard);
                evicted.into_iter().for_each(|base| self.give_to_driver(&context, base));
            }
            Err(status) => {
                let block = guard.blocks.remove(&span.base);
                drop(guard);
                note_failure(Err(status));
                match (block.and_then(|block| block.home), how) {
                    (Some(home), Free::Ordered(stream)) => _ = stream.take_back(home, span.base),
                    (Some(home), Free::Now) => {
                        // Our own kernels may have been queued.
                        let _ = self.captures.unless_open(|| context.synchronize());
                        let _ = home.pool.free_now(span.base, |_| ());
                    }
                    (None, _) => self.give_to_driver(&context, span.base),
                }
            }
        }
        Some(Ok(()))
    }

    fn begin_free(&self, address: u64) -> Option<Result<Freeing, Status>> {
        let mut guard = is_on().then(|| self.guard.lock())?;
        let block = guard.around(address)?;
        let (span, is_pooled, context) = (block.span, block.home.is_some(), Arc::clone(&block.context));
        let space = recorder::space(if is_pooled { Kind::Pooled } else { Kind::Direct }, context.device);
        let ticket = match block.state {
            State::Live(ticket) if address == span.address => ticket,
            state => {
                drop(guard);
                let fault =
                    if matches!(state, State::Live(_)) { Fault::InteriorFree } else { Fault::DoubleFree };
                recorder::bad_free(fault, space, address);
                return Some(Err(Status::INVALID_VALUE));
            }
        };
        block.state = State::Freeing;
        if is_pooled {
            guard.live.entry(context.device).or_default().remove(span);
        }
        drop(guard);
        Some(Ok(Freeing { span, is_pooled, context, stacks: stacks_of_free(ticket, space), ticket }))
    }

    /// Checks the zones, poisons the block and quarantines it. Evicted pool blocks are freed in stream order.
    /// Evicted driver allocations are returned, for the caller to free with no lock held.
    fn quarantine(
        &self,
        guard: &mut Guard,
        span: Span,
        stacks: Stacks,
        born_in: &Arc<Context>,
        how: Free,
    ) -> Result<Vec<u64>, Status> {
        let stream = match how {
            Free::Ordered(stream) if stream.home.ordinal == born_in.device => Arc::clone(stream),
            // Another device's kernels may not be able to reach the block.
            _ => {
                let side = Arc::clone(&guard.checker(self, born_in).ok_or(Status::NOT_SUPPORTED)?.side);
                if let Free::Ordered(stream) = how {
                    Fence::after(self.driver, &stream.queue)?.hold(self.driver, &side.queue)?;
                }
                side
            }
        };
        let (queue, context) = (&stream.queue, &stream.queue.context);
        guard.checker(self, context).ok_or(Status::NOT_SUPPORTED)?;
        let filled = guard.tick();
        let Guard { blocks, checkers, .. } = guard;
        let checker = checkers.get_mut(&context.id).and_then(Option::as_mut).ok_or(Status::NOT_SUPPORTED)?;
        let block = blocks.get_mut(&span.base).ok_or(Status::INVALID_CONTEXT)?;
        checker.inspect_zones(queue, span, stacks)?;
        checker.inspector.poison(queue, span.whole())?;
        let poisoned = Fence::after(self.driver, queue)?;
        (block.context, block.filled, block.state) =
            (Arc::clone(context), filled, State::Quarantined(stacks));

        let is_pooled = block.home.is_some();
        checker.quarantine(is_pooled).admit(span, poisoned);
        let mut evicted = Vec::new();
        while checker.quarantine(is_pooled).is_over()
            && let Some((old, poisoned)) = checker.quarantine(is_pooled).oldest()
            && let Some(block) = blocks.remove(&old.base)
        {
            // If the stream cannot be made to wait, the block is lost rather than reused too soon.
            note_failure(poisoned.hold(self.driver, queue).map(|()| {
                note_failure(checker.inspect_freed(queue, old, block.state));
                match block.home {
                    Some(home) => _ = stream.take_back(home, old.base),
                    None => evicted.push(old.base),
                }
            }));
        }
        if !is_pooled {
            note_failure(checker.inspector.finish_side());
        }
        checker.collect(false);
        Ok(evicted)
    }

    pub(super) fn give_to_driver(&self, context: &Context, base: u64) {
        let _ = context.enter_to_wait(|| self.driver.in_relaxed_capture_mode(|| self.driver.free(base)));
    }

    /// `cuMemFreeAsync` of a `cuMemAlloc` block, which only the driver can free in stream order. Its zone is
    /// checked, but it gets no quarantine. Fails for a bad pointer.
    pub(in crate::allocator::engine) fn unguard(
        &self,
        address: u64,
        stream: impl FnOnce() -> Option<Arc<Stream>>,
    ) -> Result<(), Status> {
        let Some(Freeing { span, context, stacks, .. }) = self.begin_free(address).transpose()? else {
            return Ok(());
        };
        let stream = stream().filter(|stream| stream.queue.context.id == context.id);
        let mut guard = self.guard.lock();
        guard.blocks.remove(&span.base);
        if let Some((stream, checker)) = stream.zip(guard.existing_checker(&context)) {
            note_failure(checker.inspect_zones(&stream.queue, span, stacks));
        }
        Ok(())
    }
}

struct Freeing {
    span: Span,
    is_pooled: bool,
    context: Arc<Context>,
    stacks: Stacks,
    ticket: Ticket,
}

fn stacks_of_free(ticket: Ticket, space: Space) -> Stacks {
    Stacks {
        allocated: recorder::origin_of(ticket).unwrap_or_default(),
        freed: record::enter().map(|mut entry| entry.here(space)).unwrap_or_default(),
    }
}
