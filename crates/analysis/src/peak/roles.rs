//! What each block is for, from when it was born and when it died.

use rustc_hash::{FxHashMap, FxHashSet};

use super::models::Models;
use super::sightings::Sightings;
use super::window::{BEFORE, Block, NEVER, Time, Window};
use crate::context::Context;
use crate::{BudgetRole, StepPhase};
use vramtrace_capture::{Kind, Member, Role};

/// The sizes of the parameters, which their gradients share.
#[derive(Default)]
struct Weights {
    elements: FxHashSet<u64>,
    bytes: FxHashSet<u64>,
}

impl Weights {
    fn has_size_of(&self, block: &Block) -> bool {
        block
            .elements
            .map_or_else(|| self.bytes.contains(&block.bytes), |count| self.elements.contains(&count))
    }
}

/// What a step's blocks are judged by.
struct Landmarks {
    /// The first and the last allocation within a model's forward pass.
    forward: Option<(Time, Time)>,
}

struct Judge<'w, 'a> {
    context: &'w Context<'a>,
    window: &'w Window<'a>,
    sightings: &'w Sightings<'a>,
    weights: Weights,
    landmarks: Vec<Landmarks>,
    /// The origins of which some block died while the program still allocated.
    recycled: FxHashSet<vramtrace_capture::OriginId>,
}

pub fn assign(context: &Context, window: &mut Window, sightings: &Sightings, models: &Models) {
    let mut weights = Weights::default();
    weights.elements.extend(models.parameters().map(|(_, parameter)| parameter.elements));
    for block in
        window.blocks.iter().filter(|it| lasting_role(context, sightings, it) == Some(BudgetRole::Parameter))
    {
        weights.elements.extend(block.elements);
        weights.bytes.insert(block.bytes / block.count.max(1));
    }
    let landmarks = window.steps.iter().map(|step| {
        let born = window.born_in(step.span.start.max(BEFORE + 1)..step.span.end).iter();
        let mut births = born.filter(|it| it.is_of_forward() && it.phase.is_some()).map(|block| block.birth);
        Landmarks { forward: births.next().map(|first| (first, births.next_back().unwrap_or(first))) }
    });
    let last_birth = window.blocks.last().map_or(BEFORE, |block| block.birth);
    let recycled =
        window.blocks.iter().filter(|it| it.death < last_birth).map(|block| block.origin).collect();
    let judge = Judge { context, window, sightings, weights, landmarks: landmarks.collect(), recycled };
    let judged: Vec<_> = window.blocks.iter().map(|block| (judge.role(block), judge.phase(block))).collect();
    let weights = judge.weights;
    for (block, (role, phase)) in window.blocks.iter_mut().zip(judged) {
        block.role = role;
        let is_of_step = matches!(role, BudgetRole::Activation | BudgetRole::Temporary);
        block.phase = block.phase.or(phase.filter(|_| is_of_step));
    }
    mark_what_scales(window, &weights);
}

/// The role of a block that is what it is whenever it was born.
fn lasting_role(context: &Context, sightings: &Sightings, block: &Block) -> Option<BudgetRole> {
    match (block.tensor.and_then(|tensor| tensor.member), sightings.role(block.origin)) {
        _ if context.libraries.of(block.origin).is_some() => Some(BudgetRole::Library),
        (Some(Member::Parameter), _) | (None, Some(Role::Parameter)) => Some(BudgetRole::Parameter),
        (Some(Member::Buffer), _) | (None, Some(Role::Buffer)) => Some(BudgetRole::Other),
        (None, Some(Role::OptimizerState)) => Some(BudgetRole::OptimizerState),
        _ if block.traits.makes_parameters => Some(BudgetRole::Parameter),
        _ => block.traits.makes_optimizer_state.then_some(BudgetRole::OptimizerState),
    }
}

impl Judge<'_, '_> {
    fn role(&self, block: &Block) -> BudgetRole {
        if let Some(role) = lasting_role(self.context, self.sightings, block) {
            return role;
        }
        let (steps, at) = (&self.window.steps, self.window.step_at(block.birth));
        // A variable may hold a step's result until the next step has made its own.
        let outlasts = |count: usize| steps.get(at + count).is_some_and(|step| block.death > step.span.start);
        let is_kept = outlasts(if block.birth == BEFORE { 1 } else { 2 });
        let is_for_good = block.death == NEVER && !self.window.has_failed;
        match block.phase {
            None if block.birth == BEFORE && (is_for_good || !block.traits.has_frames) => BudgetRole::Other,
            Some(StepPhase::Optimizer) if is_for_good => BudgetRole::OptimizerState,
            Some(StepPhase::Backward) => self.of_backward(block, outlasts(1), is_kept),
            Some(StepPhase::Optimizer) if outlasts(1) && self.is_live_in_forward(block, at + 1) => {
                BudgetRole::OptimizerState
            }
            Some(StepPhase::Optimizer) => BudgetRole::Temporary,
            _ if is_kept => BudgetRole::Other,
            _ => self.of_forward(block, at),
        }
    }

    fn is_live_in_forward(&self, block: &Block, step: usize) -> bool {
        self.landmarks[step].forward.is_none_or(|(first, _)| block.death > first)
    }

    fn of_backward(&self, block: &Block, outlasts_step: bool, is_kept: bool) -> BudgetRole {
        let step = &self.window.steps[self.window.step_at(block.birth)];
        let outlasts_pass = step.backward.is_none_or(|(_, last)| block.death > last);
        // Where no weight's size is known, only the end of the pass tells gradients from temporaries.
        let has_ended = step
            .backward
            .is_some_and(|(_, last)| self.window.blocks.last().is_some_and(|it| it.birth > last));
        let is_unchecked = has_ended && (self.weights.bytes.is_empty() || block.traits.is_sharded);
        let is_gradient = self.weights.has_size_of(block)
            || is_unchecked
            || self.sightings.role(block.origin) == Some(Role::Gradient);
        if block.traits.is_in_module {
            // Checkpointing runs a part of the forward pass again.
            BudgetRole::Activation
        } else if outlasts_pass && is_gradient {
            BudgetRole::Gradient
        } else if is_kept || outlasts_step && block.birth == BEFORE {
            BudgetRole::Other
        } else {
            BudgetRole::Temporary
        }
    }

    fn of_forward(&self, block: &Block, at: usize) -> BudgetRole {
        let (step, forward) = (&self.window.steps[at], self.landmarks[at].forward);
        let is_saved = self.sightings.is_saved(block.origin).filter(|_| block.is_live_at(self.window.moment));
        let is_recycled = self.recycled.contains(&block.origin);
        let is_within = forward.is_some_and(|(first, _)| block.birth >= first) || at > 0 && forward.is_none();
        // What comes before the first call of a model may be its input, or a data set that is there for good.
        let is_setup = block.phase.is_none()
            && !is_within
            && !is_recycled
            && is_saved != Some(true)
            && block.death >= step.span.end.min(self.window.end() - 1).max(self.window.moment + 1);
        let is_tensor =
            self.context.capture.origin(block.origin).space.kind == Kind::Tensor || forward.is_some();
        let records = block.tensor.is_none_or(|tensor| tensor.records_gradients) && is_tensor;
        let is_activation = match (step.backward, is_saved) {
            _ if is_setup => return BudgetRole::Other,
            (Some((first, _)), _) => block.birth < first && block.death > first,
            (None, Some(is_saved)) => is_saved,
            (None, None) if block.birth == BEFORE && block.death == NEVER => block.is_in(StepPhase::Forward),
            (None, None) => records && forward.is_some_and(|(_, last)| block.death > last),
        };
        if is_activation { BudgetRole::Activation } else { BudgetRole::Temporary }
    }

    /// For a block from outside any module, such as a loss: that of its place in the step.
    fn phase(&self, block: &Block) -> Option<StepPhase> {
        let at = self.window.step_at(block.birth);
        let records = block.tensor.map(|tensor| tensor.records_gradients);
        match (self.window.steps[at].backward, records) {
            _ if block.birth == BEFORE => None,
            (Some((_, last)), _) if block.birth > last => Some(StepPhase::Optimizer),
            (Some(_), _) => Some(StepPhase::Forward),
            (None, _) if self.landmarks[at].forward.is_none_or(|(first, _)| block.birth < first) => None,
            (None, Some(false)) => Some(StepPhase::Evaluation),
            (None, _) => Some(StepPhase::Forward),
        }
    }
}

/// The commonest first dimension, by bytes. It is the batch's size, unless sequences come first.
pub fn leading_size(window: &Window) -> Option<u64> {
    let mut bytes = FxHashMap::<(bool, u64), u128>::default();
    let step = window.born_in(window.steps[window.current()].span.clone()).iter();
    for block in step.filter(|it| it.is_of_forward() && !it.is_model_state() && it.role != BudgetRole::Other)
    {
        if let Some(shape @ [first, _, ..]) = block.shape().filter(|_| !block.traits.casts_weight) {
            *bytes.entry((shape.len() > 2, *first)).or_default() += u128::from(block.bytes);
        }
    }
    // A matrix's rows may be the batch and the sequence together.
    bytes
        .into_iter()
        .max_by_key(|&((has_three, size), bytes)| (has_three, bytes, size))
        .map(|((_, size), _)| size)
}

fn mark_what_scales(window: &mut Window, weights: &Weights) {
    let is_of_step = |block: &Block| matches!(block.role, BudgetRole::Activation | BudgetRole::Temporary);
    let is_cast = |block: &Block| block.traits.casts_weight && weights.has_size_of(block);
    let size = |block: &Block| block.elements.unwrap_or(block.bytes);
    let forward = window.blocks.iter().filter(|it| is_of_step(it) && it.is_of_forward() && !is_cast(it));
    let forward_sizes: FxHashSet<_> = forward.map(size).collect();
    let is_batched = leading_size(window).is_some_and(|size| size > 1);
    for block in window.blocks.iter_mut().filter(|block| is_of_step(block)) {
        let is_broadcast = is_batched && matches!(block.shape(), Some([1, _, _, ..]));
        let is_of_weight =
            is_cast(block) || weights.has_size_of(block) && !forward_sizes.contains(&size(block));
        block.scales = !block.is_in(StepPhase::Optimizer) && !is_of_weight && !is_broadcast;
    }
}
