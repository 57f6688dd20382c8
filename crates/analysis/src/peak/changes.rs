//! What each remedy does to the lives of a window's blocks. Its price is the peak before, less the peak after.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::models::{Call, Models};
use super::window::{BEFORE, Block, NEVER, Time, Window};
use crate::BudgetRole::{Activation, Gradient, OptimizerState, Parameter, Temporary};
use crate::StepPhase;
use vramtrace_capture::Dtype;

/// How far back a call's input or output is looked for, in allocations.
const NEARBY: usize = 64;

fn is_optimizer_temporary(block: &Block) -> bool {
    block.role == Temporary && block.is_in(StepPhase::Optimizer)
}

/// Something of a given size that a changed program holds for a while.
fn extra<'a>(bytes: u64, span: Range<Time>) -> Block<'a> {
    Block { bytes, birth: span.start, death: span.end, ..Block::default() }
}

pub fn without<'a>(window: &Window<'a>, goes: impl Fn(&Block) -> bool) -> Window<'a> {
    let mut changed = window.clone();
    changed.blocks.retain(|block| !goes(block));
    changed
}

/// Some blocks last only to the end of the step that made them.
pub fn release_each_step<'a>(window: &Window<'a>, goes: impl Fn(&Block) -> bool) -> Window<'a> {
    let mut changed = without(window, |block| goes(block) && block.birth == BEFORE);
    for block in changed.blocks.iter_mut().filter(|block| goes(block)) {
        block.death = block.death.min(window.steps[window.step_at(block.birth)].span.end);
    }
    changed
}

pub fn shrink_input<'a>(window: &Window<'a>, parts: u64) -> Window<'a> {
    let mut changed = window.clone();
    changed.blocks.iter_mut().filter(|block| block.scales).for_each(|block| block.bytes /= parts);
    changed
}

/// With accumulation, the gradients of one part of the batch are there while the next part runs.
pub fn split_batch<'a>(window: &Window<'a>, parts: u64) -> Window<'a> {
    let mut changed = shrink_input(window, parts);
    for (at, block) in window.blocks.iter().enumerate().filter(|(_, block)| block.role == Gradient) {
        let (born, freed) = (window.step_at(block.birth), window.step_at(block.death));
        // A program that accumulates already has gradients that outlast the next backward pass.
        let accumulates =
            window.steps.get(born + 1).and_then(|next| next.backward).is_some_and(|it| block.death > it.0);
        if block.birth != BEFORE && !accumulates {
            changed.blocks[at].birth = window.steps[born].span.start;
            // Each new gradient is added to the old one, and freed.
            changed.blocks.push(extra(block.bytes, block.birth..block.birth + 1));
        }
        if freed == born + 1 && !accumulates {
            changed.blocks[at].death = window.steps[freed].span.start;
        }
    }
    changed
}

/// The last tensor of any size that was made before a time and is still live then: what one module passes to the next.
fn passed_on(window: &Window, born: Range<Time>, least: u64) -> Option<usize> {
    let is_passed = |&at: &usize| {
        let block = &window.blocks[at];
        block.death > born.end
            && block.scales
            && block.bytes >= least
            && block.dtype.is_some_and(Dtype::is_float)
            && block.shape().is_some_and(|shape| shape.len() > 1)
    };
    window.indices(born.clone()).rev().take(NEARBY).find(is_passed)
}

/// Each call keeps only its input and output, and makes the rest again when backward reaches it.
pub fn checkpoint<'a>(window: &Window<'a>, calls: &[Call]) -> Window<'a> {
    let mut changed = window.clone();
    let mut deaths: Vec<Time> =
        window.blocks.iter().filter(|it| it.role == Activation).map(|it| it.death).collect();
    deaths.sort_unstable();
    for Call { span, .. } in calls {
        let step = &window.steps[window.step_at(span.start)];
        let Some((first, _)) = step.backward else { continue };
        let input = passed_on(window, step.span.start.max(BEFORE + 1)..span.start, 0);
        let output = passed_on(window, span.clone(), input.map_or(0, |at| window.blocks[at].bytes / 8));
        let is_inner = |&at: &usize| {
            let block = &window.blocks[at];
            Some(at) != output && block.role == Activation && (first..step.span.end).contains(&block.death)
        };
        let inner: Vec<_> = window.indices(span.clone()).filter(is_inner).collect();
        let freed = || inner.iter().map(|&at| window.blocks[at].death);
        let Some((first_freed, last_freed)) = freed().min().zip(freed().max()) else { continue };
        // Backward reaches the call when it has freed what the next one saved.
        let reached = deaths[..deaths.partition_point(|&death| death < first_freed)]
            .last()
            .map_or(first, |&it| it.max(first));
        for &at in &inner {
            changed.blocks[at].death = span.end;
            changed.blocks.push(Block { birth: reached, ..window.blocks[at] });
        }
        if let Some(at) = input {
            changed.blocks[at].death = changed.blocks[at].death.max(last_freed);
        }
        // Running it again takes its temporaries too.
        let others = window.indices(span.clone()).filter(|at| inner.binary_search(at).is_err());
        let largest = others.map(|at| window.blocks[at].bytes).max().unwrap_or(0);
        changed.blocks.push(extra(largest, reached..reached + 1));
    }
    changed
}

/// The whole model and its input go from float32 to a 16-bit type.
pub fn narrow<'a>(window: &Window<'a>, models: &Models) -> Window<'a> {
    let mut changed = without(window, |block| block.traits.casts_weight && !block.scales);
    for block in changed
        .blocks
        .iter_mut()
        .filter(|block| block.is_model_state() || matches!(block.role, Activation | Temporary))
    {
        // cuDNN's scratch space holds numbers of the model's type. A reduction's is float32 whatever that is.
        let is_scratch =
            block.scales && block.traits.is_of_cudnn && block.dtype.is_none_or(|dtype| dtype == Dtype::UINT8);
        let upcasts = block.traits.upcasts
            || block.scales && block.module.is_some_and(|id| models.get(id).class.ends_with("RMSNorm"));
        if (block.dtype == Some(Dtype::FLOAT32) || is_scratch) && !upcasts {
            block.bytes /= 2;
        }
    }
    copy_packed_weights(window, &mut changed, models, 2);
    changed
}

/// The optimizer updates one parameter at a time, or with `copies` of 0 in place.
fn without_optimizer_temporaries<'a>(window: &Window<'a>, copies: u64) -> Window<'a> {
    let mut changed = without(window, is_optimizer_temporary);
    let largest = window.blocks.iter().filter(|it| it.role == Gradient).map(|it| it.bytes).max().unwrap_or(0);
    for step in &window.steps {
        let updates = window
            .born_in(step.span.clone())
            .iter()
            .find(|it| it.is_in(StepPhase::Optimizer) && it.birth != BEFORE);
        changed
            .blocks
            .extend(updates.map(|it| extra(largest.saturating_mul(copies), it.birth..it.birth + 1)));
    }
    changed
}

pub fn fuse_optimizer<'a>(window: &Window<'a>) -> Window<'a> {
    without_optimizer_temporaries(window, 0)
}

/// Adafactor keeps a row and a column for each matrix, in place of `buffers` whole copies.
pub fn factor_optimizer<'a>(window: &Window<'a>, buffers: u64) -> Window<'a> {
    let mut changed = without_optimizer_temporaries(window, 2);
    for block in changed.blocks.iter_mut().filter(|block| block.role == OptimizerState) {
        block.bytes = match block.shape() {
            Some([.., rows, columns]) => {
                (block.bytes / rows.max(&1)).saturating_add(block.bytes / columns.max(&1))
            }
            Some(_) => block.bytes,
            None => 0,
        } / buffers.max(1);
    }
    changed
}

/// cuDNN wants a recurrent layer's weights in one block. Where PyTorch cannot keep them so, each call makes a copy,
/// which backward needs. The copy has one part in `divisor` of the block's bytes.
fn copy_packed_weights(window: &Window, changed: &mut Window, models: &Models, divisor: u64) {
    for weights in window
        .blocks
        .iter()
        .filter(|it| it.traits.packs_weights && it.role == Parameter && it.death > window.moment)
    {
        for Call { span, .. } in models.calls(window, weights.module.as_slice()) {
            let saved = window.born_in(span.clone()).iter().filter(|it| it.role == Activation);
            let death = saved.map(|block| block.death).max().unwrap_or(span.end);
            changed.blocks.push(extra(weights.bytes / divisor, span.start..death));
        }
    }
}

/// As `fully_shard` does when it is applied to each of `layers`, and then to the model.
pub fn shard<'a>(window: &Window<'a>, models: &Models, layers: &[u32], ranks: u64) -> Window<'a> {
    let (within, calls) = (models.within(layers), models.calls(window, layers));
    // The rest of the model is the group `None`.
    let group = |block: &Block| block.module.and_then(|id| within[id as usize]);
    let mut sizes = FxHashMap::<_, u64>::default();
    for block in window.blocks.iter().filter(|it| it.role == Parameter && it.death > window.moment) {
        sizes
            .entry(group(block))
            .and_modify(|sum| *sum = sum.saturating_add(block.bytes))
            .or_insert(block.bytes);
    }
    let whole = |group, span| extra(sizes.get(&group).copied().unwrap_or(0), span);
    let mut changed = window.clone();
    for block in
        changed.blocks.iter_mut().filter(|block| block.is_model_state() || is_optimizer_temporary(block))
    {
        block.bytes /= ranks;
    }
    for step in &window.steps {
        let Some((first, last)) = step.backward else { continue };
        changed.blocks.push(whole(None, step.span.start..last + 1));
        // A group's gradients are whole until the last of them is made.
        let gradients = || window.born_in(first..last + 1).iter().filter(|it| it.role == Gradient);
        let mut ends: FxHashMap<_, _> = gradients().map(|block| (group(block), block.birth + 1)).collect();
        ends.insert(None, last + 1);
        changed
            .blocks
            .extend(gradients().map(|it| extra(it.bytes - it.bytes / ranks, it.birth..ends[&group(it)])));

        let in_model = window.born_in(first..last + 1).iter().find(|block| block.module.is_some());
        let (mut fetched, mut began, mut previous) =
            (in_model.map_or(first, |block| block.birth), None, None);
        for Call { module, span } in calls.iter().rev().filter(|call| step.span.contains(&call.span.start)) {
            // Forward has the layer's weights twice: as they were gathered, and copied out.
            let layer = Some(*module);
            changed.blocks.extend([whole(layer, span.clone()); 2]);
            // Backward fetches them while it runs the layer before, and keeps that layer's gradients to reduce them.
            let Some(&end) = ends.get(&layer) else { continue };
            let saved = window.born_in(span.clone()).iter().filter(|it| it.role == Activation);
            let start = began.or(saved.map(|block| block.death).min()).unwrap_or(first).min(end);
            changed.blocks.push(whole(layer, fetched..end));
            changed.blocks.extend(previous.map(|previous| whole(previous, start..end)));
            (fetched, began, previous) = (start, Some(end), Some(layer));
        }
    }
    copy_packed_weights(window, &mut changed, models, 1);
    changed
}

/// Everything that runs before the first of `calls` in each step is frozen, so that backward stops there.
pub fn freeze_before<'a>(window: &Window<'a>, models: &Models, calls: &[Call]) -> Window<'a> {
    let mut changed = window.clone();
    let (mut early, mut late, mut done) = (FxHashSet::default(), FxHashSet::default(), None);
    for call in calls {
        let at = window.step_at(call.span.start);
        let step = &window.steps[at];
        let Some((first, last)) = step.backward.filter(|_| done.replace(at) != Some(at)) else { continue };
        let (before, after) = (step.span.start.max(BEFORE + 1)..call.span.start, call.span.start..first);
        let placed = |span| window.born_in(span).iter().filter(|it| it.is_placed).filter_map(|it| it.module);
        early.extend(placed(before.clone()));
        late.extend(placed(after.clone()));
        let input = passed_on(window, before.clone(), 0);
        forget_graph(window, &mut changed, window.indices(before).filter(|&at| Some(at) != input));
        let saved = window.born_in(after).iter().filter(|it| it.role == Activation && it.death <= last);
        let stops = saved.map(|block| block.death).max().unwrap_or(last);
        for at in window.indices(stops..last + 1).filter(|&at| window.blocks[at].role == Temporary) {
            changed.blocks[at].bytes = 0;
        }
    }
    // Some modules, such as attention's output projection, are used by their parent and never called.
    let is_frozen = |id| {
        models
            .lineage(id)
            .find(|id| early.contains(id) || late.contains(id))
            .is_some_and(|id| !late.contains(&id))
    };
    changed.blocks.retain(|block| {
        let is_for_training =
            matches!(block.role, Gradient | OptimizerState) || is_optimizer_temporary(block);
        !(is_for_training && block.module.is_some_and(is_frozen))
    });
    changed
}

/// The steps that record a graph and never run it backward record none.
pub fn without_gradients<'a>(window: &Window<'a>, steps: &[usize]) -> Window<'a> {
    let mut changed = window.clone();
    for &step in steps {
        forget_graph(window, &mut changed, window.indices(window.steps[step].span.clone()));
    }
    changed
}

/// With no graph to save it, a tensor lasts until the operator that reads it has made its own result.
fn forget_graph(window: &Window, changed: &mut Window, blocks: impl Iterator<Item = usize>) {
    for at in blocks.filter(|&at| window.blocks[at].role == Activation) {
        let block = &window.blocks[at];
        let mut later = window.blocks[at + 1..].iter().take(NEARBY).filter(|it| it.bytes >= block.bytes / 8);
        let read = later.nth(1).or(window.blocks.get(at + NEARBY)).map_or(NEVER, |next| next.birth);
        changed.blocks[at].death = block.death.min(read);
    }
}
