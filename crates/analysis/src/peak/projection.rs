//! The step that ran out of memory, carried on to its end as if there had been room.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Scene;
use super::optimizers;
use super::window::{BEFORE, Block, NEVER, Step, Time, Window, bytes_of};
use crate::history::share;
use crate::{BudgetRole, StepPhase};
use vramtrace_capture::Dtype;

/// No more blocks than this are added for the layers that have yet to run.
const MAX_REPEATED_BLOCKS: usize = 1 << 17;

pub struct Projection<'a> {
    /// It has one step.
    pub window: Window<'a>,
    /// Some of the step has never run and cannot be told from the rest, so it may need more.
    pub is_lower_bound: bool,
    /// The gradients and the optimizer state that were still to be made.
    pub gradients_to_come: u64,
    pub state_to_come: u64,
}

pub fn project<'a>(scene: &Scene<'a>, like_steps: &[usize]) -> Projection<'a> {
    let steps = &scene.window.steps;
    // An earlier step may itself have failed before its backward pass.
    let trained = like_steps.iter().rfind(|&&step| steps[step].backward.is_some());
    match trained.or(like_steps.last()).filter(|_| !scene.is_first_of_its_kind()) {
        Some(&step) => from_earlier_step(scene, step),
        None => from_the_model(scene),
    }
}

impl Scene<'_> {
    /// It is to be trained, but no backward pass has ended yet.
    fn is_first_of_its_kind(&self) -> bool {
        let earlier = &self.window.steps[..self.window.current()];
        self.will_train() && earlier.iter().all(|step| step.backward.is_none())
    }

    /// Whether a backward pass will follow a forward pass that has never run before.
    pub(super) fn will_train(&self) -> bool {
        let (window, current) = (&self.window, self.window.current());
        let has_trained = window.steps[..current].iter().any(|step| step.backward.is_some());
        let has_optimizer = self.sightings.optimizers.is_some_and(|all| !all.is_empty());
        let is_forward = window.latest().is_some_and(|request| request.is_in(StepPhase::Forward));
        window.steps[current].backward.is_some() || is_forward && has_optimizer && !has_trained
    }
}

/// The blocks that live in one step, with its start as time 2.
fn one_step<'a>(window: &Window<'a>, step: &Step) -> Window<'a> {
    let span = &step.span;
    let shift = |time: Time| if time < span.start.max(1) { BEFORE } else { time - span.start + 2 };
    let blocks = window.blocks.iter().filter(|block| block.birth < span.end && block.death > span.start);
    let blocks = blocks.map(|block| {
        // State that the first step makes is there throughout every later one.
        let birth = if block.role == BudgetRole::OptimizerState { BEFORE } else { shift(block.birth) };
        Block { birth, death: if block.death >= span.end { NEVER } else { shift(block.death) }, ..*block }
    });
    let backward = step.backward.map(|(first, last)| (shift(first), shift(last)));
    let steps = vec![Step { span: BEFORE..shift(span.end), backward }];
    Window { blocks: blocks.collect(), steps, ..Window::default() }
}

/// Plays an earlier step again, with the sizes of this one.
fn from_earlier_step<'a>(scene: &Scene<'a>, earlier: usize) -> Projection<'a> {
    let source = &scene.window;
    let mut window = one_step(source, &source.steps[earlier]);
    let this_step = source.born_in(source.steps[source.current()].span.clone());
    let mut sizes = FxHashMap::<_, Vec<_>>::default();
    this_step.iter().rev().for_each(|block| sizes.entry(block.origin).or_default().push(block));
    let request = source.latest();

    // The nth block of an origin in one step is the nth in the other. The rest grow as the request's stretch did.
    let (mut matched, mut reached) = (FxHashSet::default(), BEFORE);
    let (mut before, mut after) = (0u64, 0u64);
    for (at, block) in window.blocks.iter_mut().enumerate().filter(|(_, block)| block.birth != BEFORE) {
        let Some(own) = sizes.get_mut(&block.origin).and_then(Vec::pop) else { continue };
        if block.scales {
            (before, after) = (before.saturating_add(block.bytes), after.saturating_add(own.bytes));
        }
        if request.is_some_and(|request| request.origin == own.origin) {
            reached = block.birth;
        }
        (block.bytes, block.tensor) = (own.bytes, own.tensor);
        matched.insert(at);
    }
    for (at, block) in window.blocks.iter_mut().enumerate() {
        if block.scales && block.birth != BEFORE && before > 0 && !matched.contains(&at) {
            block.bytes = share(block.bytes, after, before);
        }
    }
    // What has been kept since then is there too.
    let mut missing = FxHashMap::<_, i128>::default();
    for block in source.live().chain(request) {
        *missing.entry(block.origin).or_default() += i128::from(block.bytes);
    }
    for block in window.blocks.iter().filter(|block| block.is_live_at(reached)) {
        *missing.entry(block.origin).or_default() -= i128::from(block.bytes);
    }
    for block in source.live().chain(request) {
        let bytes = missing.remove(&block.origin).and_then(|bytes| u64::try_from(bytes).ok()).unwrap_or(0);
        window.blocks.extend((bytes > 0).then_some(Block { bytes, birth: BEFORE, death: NEVER, ..*block }));
    }
    window.blocks.sort_by_key(|block| block.birth);
    Projection { window, is_lower_bound: false, gradients_to_come: 0, state_to_come: 0 }
}

/// For a step that has never been finished: what the model and its optimizer say is still to come.
fn from_the_model<'a>(scene: &Scene<'a>) -> Projection<'a> {
    let source = &scene.window;
    let window = one_step(source, &source.steps[source.current()]);
    let mut projection = Projection { window, is_lower_bound: true, gradients_to_come: 0, state_to_come: 0 };
    let Some(request) = source.latest() else { return projection };
    projection.window.blocks.sort_by_key(|block| block.birth);
    let has_finished_forward = !request.is_of_forward() || projection.finish_forward(scene);
    if scene.will_train() {
        if !request.is_in(StepPhase::Optimizer) {
            projection.add_backward(scene);
        }
        let is_known = projection.add_optimizer(scene);
        projection.is_lower_bound = !(has_finished_forward && is_known);
    }
    projection.window.blocks.sort_by_key(|block| block.birth);
    projection
}

impl<'a> Projection<'a> {
    /// Makes room for one more event, and gives its time.
    fn tick(&mut self) -> Time {
        let end = &mut self.window.steps[0].span.end;
        *end += 2;
        *end - 2
    }

    /// Repeats the last whole layer for each that has yet to run. Returns whether nothing else has.
    fn finish_forward(&mut self, scene: &Scene<'a>) -> bool {
        let models = &scene.models;
        let running = self.window.blocks.iter().rev().find(|block| block.is_placed).and_then(|it| it.module);
        let Some(running) = running else { return false };
        let list = models.lineage(running).map(|id| models.siblings(id)).filter(|list| list.len() > 1).last();
        let calls = list.map_or_else(Vec::new, |list| models.calls(&self.window, list));
        if let (Some(list), [.., whole, failed]) = (list, &calls[..]) {
            let layer = self.window.born_in(whole.span.clone()).to_vec();
            // The layer that failed begins again, and what it had made goes.
            let restart = self.tick();
            let made = self.window.indices(failed.span.start..restart);
            self.window.blocks[made].iter_mut().for_each(|block| block.death = block.death.min(restart));
            let rest = list
                .iter()
                .skip_while(|&&id| id != failed.module)
                .take(MAX_REPEATED_BLOCKS / layer.len().max(1));
            for &module in rest {
                let start = self.window.end();
                self.window.steps[0].span.end += whole.span.len();
                let moved = |time: Time| time.saturating_add(start - whole.span.start);
                self.window.blocks.extend(layer.iter().filter(|it| it.role != BudgetRole::Library).map(
                    |block| {
                        let (birth, death) = (moved(block.birth), moved(block.death));
                        Block { birth, death, module: Some(module), is_placed: true, ..*block }
                    },
                ));
            }
        }
        let last = models.used().rfind(|&id| !models.get(id).parameters.is_empty());
        self.window.blocks.iter().any(|block| block.is_placed && block.module == last)
    }

    /// Each activation, last first, needs a gradient and makes another, and is then freed.
    fn add_backward(&mut self, scene: &Scene<'a>) {
        let start = self.tick();
        let is_fresh = |block: &Block| block.birth != BEFORE && block.death >= start;
        for block in
            self.window.blocks.iter_mut().filter(|it| is_fresh(it) && it.role == BudgetRole::Temporary)
        {
            block.death = start;
        }
        let mut gradients = self.missing(scene, BudgetRole::Gradient, 1);
        self.gradients_to_come = bytes_of(&gradients);
        let is_saved = |block: &Block| is_fresh(block) && block.role == BudgetRole::Activation;
        let saved: Vec<_> =
            (0..self.window.blocks.len()).filter(|&at| is_saved(&self.window.blocks[at])).collect();
        let (count, total) = (gradients.len(), saved.len());
        for (done, &at) in saved.iter().rev().enumerate() {
            let (birth, death) = (self.tick(), self.tick());
            self.window.blocks[at].death = death;
            let saved = self.window.blocks[at];
            let (phase, role) = (Some(StepPhase::Backward), BudgetRole::Temporary);
            let gradient = Block { birth, death, phase, role, is_placed: false, ..saved };
            if saved.scales && saved.dtype.is_none_or(Dtype::is_float) {
                self.window.blocks.extend([gradient; 2]);
            }
            let keep = count - count * (done + 1) / total;
            self.window.blocks.extend(gradients.drain(keep..).map(|block| Block { birth, ..block }));
        }
        let last = self.tick();
        self.window.blocks.extend(gradients.into_iter().map(|block| Block { birth: last, ..block }));
        let step = &mut self.window.steps[0];
        step.backward = Some((step.backward.map_or(start, |(first, _)| first), last));
    }

    /// Returns whether the optimizer is one whose state is known.
    fn add_optimizer(&mut self, scene: &Scene<'a>) -> bool {
        let Some(needs) = optimizers::needs(scene) else { return false };
        let state = self.missing(scene, BudgetRole::OptimizerState, needs.buffers);
        let is_state = |request: &&Block| request.role == BudgetRole::OptimizerState;
        self.state_to_come = bytes_of(state.iter().chain(scene.window.latest().filter(is_state)));
        self.window.blocks.extend(state);
        let (birth, death) = (self.tick(), self.tick());
        for block in self.window.blocks.iter_mut().filter(|it| it.role == BudgetRole::Temporary) {
            block.death = block.death.min(birth);
        }
        let temporaries = self.of_each_parameter(scene, BudgetRole::Temporary, needs.temporaries);
        self.window.blocks.extend(temporaries.into_iter().map(|block| Block { birth, death, ..block }));
        true
    }

    fn of_each_parameter(&self, scene: &Scene<'a>, role: BudgetRole, copies: usize) -> Vec<Block<'a>> {
        let phase =
            Some(if role == BudgetRole::Gradient { StepPhase::Backward } else { StepPhase::Optimizer });
        let copy = |block: Block<'a>| {
            std::iter::repeat_n(Block { role, phase, birth: BEFORE, death: NEVER, ..block }, copies)
        };
        scene.trainable().into_iter().flat_map(copy).collect()
    }

    /// Those of `copies` for each trainable parameter that do not exist yet.
    fn missing(&self, scene: &Scene<'a>, role: BudgetRole, copies: usize) -> Vec<Block<'a>> {
        let mut all = self.of_each_parameter(scene, role, copies);
        let mut made =
            bytes_of(self.window.blocks.iter().filter(|block| block.role == role && block.death == NEVER));
        // Gradients are made from the last parameter, and state from the first.
        let mut take = |block: &mut Block| {
            let taken = block.bytes.min(made);
            (block.bytes, made) = (block.bytes - taken, made - taken);
        };
        if role == BudgetRole::Gradient {
            all.iter_mut().rev().for_each(&mut take)
        } else {
            all.iter_mut().for_each(take)
        }
        all.retain(|block| block.bytes > 0);
        all
    }
}

impl<'a> Scene<'a> {
    /// A block for each parameter that gets a gradient.
    pub(super) fn trainable(&self) -> Vec<Block<'a>> {
        let live = |role| self.window.live().filter(move |block| block.role == role);
        let held = bytes_of(live(BudgetRole::Parameter));
        let listed = crate::history::total(self.models.parameters().map(|(_, parameter)| parameter.bytes));
        // With no tree of modules, only a finished backward pass shows which parameters train.
        if listed == 0 {
            let has_all = self.window.latest().is_some_and(|latest| latest.is_in(StepPhase::Optimizer));
            return live(BudgetRole::Gradient).filter(|_| has_all).copied().collect();
        }
        let trainable = self.models.parameters().filter(|(_, parameter)| parameter.is_trainable);
        let block = |(module, parameter): (u32, vramtrace_capture::Parameter)| Block {
            // A sharded parameter is larger than this process's part of it.
            bytes: share(parameter.bytes, held.min(listed), listed),
            count: 1,
            elements: Some(parameter.elements),
            dtype: (parameter.bytes / parameter.elements.max(1) == 4).then_some(Dtype::FLOAT32),
            module: Some(module),
            ..Block::default()
        };
        trainable.map(block).collect()
    }
}
