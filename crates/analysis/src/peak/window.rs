//! The blocks that lived around one moment, as the rest of this module works on them.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::descriptions::Descriptions;
use super::frames::{Traits, usual_origin};
use crate::history::{Levels, level_in, total};
use crate::stacks::Amount;
use crate::{BudgetRole, StepPhase};
use vramtrace_capture::{Capture, Clock, Dtype, Lifetime, OriginId, Tensor};

/// The window's events in order, counted in twos so that a changed program can act between them.
pub type Time = usize;
/// The birth of a block that is older than the window.
pub const BEFORE: Time = 0;
pub const NEVER: Time = Time::MAX;

/// A block is live from its birth until just before its death.
#[derive(Clone, Copy, Default)]
pub struct Block<'a> {
    pub origin: OriginId,
    pub traits: Traits,
    pub bytes: u64,
    /// More than one for the part of an origin of which no single blocks are known.
    pub count: u64,
    pub birth: Time,
    pub death: Time,
    pub tensor: Option<&'a Tensor>,
    pub dtype: Option<Dtype>,
    pub elements: Option<u64>,
    pub module: Option<u32>,
    /// `module` was seen running when it was allocated. Otherwise it may be any of several like layers.
    pub is_placed: bool,
    pub phase: Option<StepPhase>,
    pub role: BudgetRole,
    /// Its size goes with that of the batch.
    pub scales: bool,
}

impl<'a> Block<'a> {
    pub fn is_live_at(&self, time: Time) -> bool {
        (self.birth..self.death).contains(&time)
    }

    pub fn shape(&self) -> Option<&'a [u64]> {
        self.tensor?.shape.as_deref()
    }

    pub fn is_in(&self, phase: StepPhase) -> bool {
        self.phase == Some(phase)
    }

    /// Neither of backward nor of the optimizer.
    pub fn is_of_forward(&self) -> bool {
        !matches!(self.phase, Some(StepPhase::Backward | StepPhase::Optimizer))
    }

    pub fn is_model_state(&self) -> bool {
        matches!(self.role, BudgetRole::Parameter | BudgetRole::Gradient | BudgetRole::OptimizerState)
    }

    pub fn describe(&mut self, tensor: Option<&'a Tensor>) {
        self.tensor = tensor;
        self.dtype = tensor.and_then(|tensor| tensor.dtype);
        self.elements = tensor.and_then(Tensor::elements);
        self.phase = self.traits.phase(tensor.is_none_or(|tensor| tensor.records_gradients));
    }
}

#[derive(Clone, Default)]
pub struct Step {
    pub span: Range<Time>,
    /// From the first allocation of its backward pass to the last.
    pub backward: Option<(Time, Time)>,
}

#[derive(Clone, Default)]
pub struct Window<'a> {
    /// In order of birth, until a change is applied.
    pub blocks: Vec<Block<'a>>,
    /// They leave no gaps, and there is at least one.
    pub steps: Vec<Step>,
    pub moment: Time,
    /// The capture's event at each even time.
    pub events: Rc<[u64]>,
    /// The first step has lost its beginning.
    pub is_cut: bool,
    /// A shortage's request is the last block, born just after the moment.
    pub has_failed: bool,
}

impl<'a> Window<'a> {
    /// The blocks that are live at the moment add up to `levels`, whatever events the capture lacks.
    pub fn new(
        capture: &'a Capture,
        device: u8,
        event: u64,
        levels: &Levels,
        request: Option<(OriginId, u64)>,
    ) -> Self {
        let mut known = FxHashMap::default();
        let mut block = |origin, Amount { bytes, blocks }, birth, death, tensor| {
            let traits = *known.entry(origin).or_insert_with(|| Traits::of(capture, origin));
            let mut block = Block { origin, traits, bytes, count: blocks, birth, death, ..Block::default() };
            block.describe(tensor);
            block.module = tensor.and_then(|tensor: &Tensor| tensor.module);
            block.is_placed = block.module.is_some() && tensor.is_some_and(|tensor| tensor.member.is_none());
            block
        };
        let (mut lives, began) = lives_around(capture, device, event);
        if request.is_some() {
            // What came after a failure is no part of it.
            lives.retain(|life| life.block.birth <= event);
            lives.iter_mut().for_each(|life| life.death = life.death.filter(|&death| death <= event));
        }
        let times = lives.iter().flat_map(|life| [life.block.birth, life.death.unwrap_or(0)]);
        let mut events: Vec<u64> = times.filter(|&time| time > began).collect();
        events.sort_unstable();
        let time = |event: u64| 2 * events.partition_point(|&other| other <= event);
        let moment = time(event);

        let descriptions = Descriptions::new(capture);
        let mut blocks: Vec<_> = lives
            .iter()
            .map(|Lifetime { block: own, death }| {
                let (amount, tensor) = (Amount { bytes: own.size, blocks: 1 }, descriptions.of(own, began));
                block(own.origin, amount, time(own.birth), death.map_or(NEVER, time), tensor)
            })
            .collect();
        let mut traced = FxHashMap::<_, Amount>::default();
        for live in blocks.iter().filter(|block| block.is_live_at(moment)) {
            *traced.entry(live.origin).or_default() += Amount { bytes: live.bytes, blocks: 1 };
        }
        // Threads that raced with the count can leave the events with more than it.
        traced.retain(|&origin, amount| amount.bytes <= level_in(levels, origin).bytes);
        blocks.retain(|block| !block.is_live_at(moment) || traced.contains_key(&block.origin));
        for &(origin, whole) in levels {
            let seen = traced.get(&origin).copied().unwrap_or_default();
            let rest = Amount {
                bytes: whole.bytes - seen.bytes,
                blocks: whole.blocks.saturating_sub(seen.blocks).max(1),
            };
            blocks.extend((rest.bytes > 0).then(|| block(origin, rest, BEFORE, NEVER, None)));
        }
        blocks.sort_by_key(|block| block.birth);
        if let Some((origin, bytes)) = request {
            let tensor = capture.tensors.requests.iter().find(|it| it.0 == event).map(|(_, tensor)| tensor);
            let origin = usual_origin(capture, origin);
            blocks.push(block(origin, Amount { bytes, blocks: 1 }, moment + 2, NEVER, tensor));
        }
        descriptions.lend(&mut blocks);
        let steps = vec![Step { span: BEFORE..2 * events.len() + 4, backward: None }];
        let events = [began].into_iter().chain(events).collect();
        Self { blocks, steps, moment, events, is_cut: began > 0, has_failed: request.is_some() }
    }

    /// The ledger does not describe a peak that is hardly higher than the last, but the events may have it.
    pub fn move_to_level(&mut self, bytes: u64) {
        let levels = self.levels();
        if levels[self.moment] != bytes {
            self.moment = levels.iter().position(|&level| level == bytes).unwrap_or(self.moment);
        }
    }

    pub fn end(&self) -> Time {
        self.steps.last().map_or(0, |step| step.span.end)
    }

    pub fn step_at(&self, time: Time) -> usize {
        self.steps.partition_point(|step| step.span.start <= time).saturating_sub(1)
    }

    /// The step of the peak, or of the request that failed.
    pub fn current(&self) -> usize {
        self.step_at(self.moment + if self.has_failed { 2 } else { 0 })
    }

    pub fn live(&self) -> impl Iterator<Item = &Block<'a>> {
        self.blocks.iter().filter(|block| block.is_live_at(self.moment))
    }

    /// The request that failed, or the last allocation before the peak.
    pub fn latest(&self) -> Option<&Block<'a>> {
        if self.has_failed {
            return self.blocks.last();
        }
        self.born_in(BEFORE + 1..self.moment + 1).last()
    }

    /// Only while the blocks are in order of birth.
    pub fn born_in(&self, span: Range<Time>) -> &[Block<'a>] {
        &self.blocks[self.indices(span)]
    }

    pub fn indices(&self, span: Range<Time>) -> Range<usize> {
        let index = |time| self.blocks.partition_point(|block| block.birth < time);
        index(span.start)..index(span.end.max(span.start))
    }

    /// The live bytes at each time.
    pub fn levels(&self) -> Vec<u64> {
        let mut changes = vec![0i128; self.end() + 1];
        for block in self.blocks.iter().filter(|block| block.birth < block.death) {
            changes[block.birth.min(self.end())] += i128::from(block.bytes);
            changes[block.death.min(self.end())] -= i128::from(block.bytes);
        }
        let sum = |level: &mut i128, change: &i128| {
            *level += change;
            Some(u64::try_from(*level).unwrap_or(u64::MAX))
        };
        changes[..self.end()].iter().scan(0, sum).collect()
    }

    /// The highest level in the steps that are known whole, and in the current one.
    pub fn peak(&self) -> u64 {
        let current = self.current();
        let first = usize::from(self.is_cut).min(current);
        let last = self.steps.len().saturating_sub(2).max(current);
        highest(&self.levels(), self.steps[first].span.start..self.steps[last].span.end)
    }
}

pub fn highest(levels: &[u64], span: Range<Time>) -> u64 {
    levels.get(span).and_then(|levels| levels.iter().copied().max()).unwrap_or(0)
}

pub fn bytes_of<'a: 'b, 'b>(blocks: impl IntoIterator<Item = &'b Block<'a>>) -> u64 {
    total(blocks.into_iter().map(|block| block.bytes))
}

/// The lives of a device's blocks around an event, and the event from which they are all known.
fn lives_around(capture: &Capture, device: u8, event: u64) -> (Vec<Lifetime>, u64) {
    let stretches = capture.stretches(Some(device)).filter(|it| it.span().contains(&event));
    let Some(stretch) = stretches.min_by_key(|it| *it.span().start()) else { return (Vec::new(), event) };
    // A snapshot's first events only set up what was there before its trace began.
    let run = capture.series.iter().find(|series| series.clock == Clock::Events);
    let began = run.map_or(0, |series| series.began.min(event)).max(*stretch.span().start());
    let mut lives = stretch.lives();
    lives.retain(|Lifetime { block, death }| {
        let space = capture.origin(block.origin).space;
        space.device == device
            && space.kind.is_live_on_device()
            && death.is_none_or(|death| death > block.birth.max(began))
    });
    (lives, began)
}
