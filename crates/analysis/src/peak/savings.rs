//! The remedies that apply to a peak, each with its price.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::window::{BEFORE, Block, Window, bytes_of};
use super::{Scene, budget, changes, optimizers};
use crate::stacks::Amount;
use crate::words::{counted, size};
use crate::{BudgetRole, Saving, SavingKind, StepPhase};
use vramtrace_capture::{Dtype, file_name};

/// A remedy that saves less than this part of the peak is left out, unless it is enough.
const LEAST_SHARE: u64 = 50;
/// Of the lists of like layers, only those with the most activations are priced.
const MAX_CANDIDATES: usize = 4;
const MAX_PARTS: u64 = 1024;
const MAX_RANKS: u64 = 8;

/// What a shortage's step has to fit in.
#[derive(Clone, Copy)]
pub struct Room {
    pub bytes: u64,
    /// The step may need more than is known.
    pub is_uncertain: bool,
}

impl Room {
    /// An allocator cannot use every byte, so a step that would barely fit may not.
    fn is_ample_for(self, needed: u64) -> bool {
        needed.saturating_add(needed / 12) <= self.bytes
    }

    pub fn is_enough_for(self, needed: u64) -> Option<bool> {
        if needed > self.bytes {
            Some(false)
        } else {
            (self.is_ample_for(needed) && !self.is_uncertain).then_some(true)
        }
    }
}

pub struct Pricer<'s, 'a> {
    scene: &'s Scene<'a>,
    /// The scene's own for a peak, and the projected one for a shortage.
    window: &'s Window<'a>,
    peak: u64,
    room: Option<Room>,
    savings: Vec<Saving>,
}

impl<'s, 'a> Pricer<'s, 'a> {
    pub fn new(scene: &'s Scene<'a>, window: &'s Window<'a>, room: Option<Room>) -> Self {
        Self { scene, window, peak: window.peak(), room, savings: Vec::new() }
    }

    pub fn offer(&mut self, kind: SavingKind, action: String, saves_bytes: u64) {
        let enough = self.room.and_then(|room| room.is_enough_for(self.peak.saturating_sub(saves_bytes)));
        if saves_bytes > 0 && (saves_bytes >= self.peak / LEAST_SHARE || enough == Some(true)) {
            self.savings.push(Saving { kind, action, saves_bytes, enough });
        }
    }

    /// For a remedy that makes more room, and does not lower the peak.
    pub fn offer_room(&mut self, kind: SavingKind, action: String, saves_bytes: u64, is_enough: bool) {
        self.savings.push(Saving { kind, action, saves_bytes, enough: is_enough.then_some(true) });
    }

    fn price(&self, changed: &Window) -> u64 {
        self.peak.saturating_sub(changed.peak())
    }

    pub fn offer_change(&mut self, kind: SavingKind, action: String, changed: &Window) {
        self.offer(kind, action, self.price(changed));
    }

    /// Best first: what is enough, and then what costs the user least.
    pub fn finish(mut self) -> Vec<Saving> {
        self.drop_idle();
        self.no_grad();
        self.smaller_batch();
        self.checkpoint();
        self.narrower_dtype();
        self.lighter_optimizer();
        self.shard();
        self.freeze();
        let is_shortage = self.room.is_some();
        self.savings.sort_by_key(|saving| {
            let changes_training = saving.kind >= SavingKind::NarrowerDtype;
            match saving.enough {
                Some(true) => (0, Some(saving.kind), Reverse(0)),
                None if is_shortage => (1, Some(saving.kind), Reverse(0)),
                _ => (2 + u8::from(changes_training && !is_shortage), None, Reverse(saving.saves_bytes)),
            }
        });
        self.savings
    }

    fn has(&self, role: BudgetRole) -> bool {
        self.window.blocks.iter().any(|block| block.role == role)
    }

    fn trains(&self) -> bool {
        self.window.steps[self.window.current()].backward.is_some()
    }

    /// The smallest power of two up to `most` that makes the step fit. For a healthy peak, or if none does, it is 2.
    fn least_factor(&self, most: u64, change: impl Fn(u64) -> Window<'a>) -> (u64, Window<'a>) {
        let factors =
            std::iter::successors(Some(2u64), |factor| Some(factor * 2)).take_while(|&factor| factor <= most);
        let fitting = self.room.and_then(|room| {
            factors
                .map(|factor| (factor, change(factor)))
                .find(|(_, changed)| room.is_ample_for(changed.peak()))
        });
        fitting.unwrap_or_else(|| (2, change(2)))
    }

    fn drop_idle(&mut self) {
        let (scene, window) = (self.scene, self.window);
        // A model that has run in these steps is in use, however long it was loading or waiting before.
        let root = |block: &Block| scene.models.lineage(block.module?).last();
        let running: BTreeSet<_> = scene
            .window
            .blocks
            .iter()
            .filter(|it| it.is_placed && !it.is_model_state())
            .filter_map(root)
            .collect();
        // The user cannot delete a library's variables, or change what it stores in them.
        let is_users =
            |block: &Block| scene.context.holders.fullest(block.origin).is_none_or(|it| !it.is_foreign);
        let is_idle = |block: &Block| {
            let is_in_use = block.is_model_state() && root(block).is_some_and(|root| running.contains(&root));
            scene.idle.contains(&block.origin) && !block.scales && !is_in_use && is_users(block)
        };
        if let Some(what) = scene.name_of_largest(is_idle) {
            let action = format!("no step reads {what}, so delete it before the peak or keep it on the CPU");
            self.offer_change(SavingKind::DropIdle, action, &changes::without(window, is_idle));
        }
        let is_gathered = |block: &Block| scene.is_piled(block) && !scene.is_leaked(block);
        let is_librarys = |block: &Block| is_gathered(block) && !is_users(block);
        if let Some(what) = scene.name_of_largest(is_librarys) {
            let action = format!("have the library that fills {what} keep it on the CPU until it is used");
            self.offer_change(SavingKind::DropIdle, action, &changes::release_each_step(window, is_librarys));
        }
        let is_gathered = |block: &Block| is_gathered(block) && is_users(block);
        if let Some(what) = scene.name_of_largest(is_gathered) {
            let action = format!(
                "put .cpu() on each item that goes into {what}, so that it waits in RAM until it is used"
            );
            self.offer_change(SavingKind::DropIdle, action, &changes::release_each_step(window, is_gathered));
        }
        let is_leaked = |block: &Block| scene.is_piled(block) && scene.is_leaked(block);
        if let Some(what) = scene.name_of_largest(is_leaked) {
            let action = format!("stop keeping each step's memory in {what}, or move it to the CPU");
            self.offer_change(SavingKind::StopGrowth, action, &changes::release_each_step(window, is_leaked));
        }
        let is_result = |block: &Block| {
            block.scales && block.phase.is_some() && is_users(block) && !scene.context.growing.contains_key(&block.origin)
        };
        let earlier = BEFORE + 1..scene.window.steps[scene.window.current()].span.start;
        if let Some(what) = scene.name_of_largest(|block| is_result(block) && earlier.contains(&block.birth))
        {
            // What is older than a window that was cut may be the current step's own.
            let is_stale = |block: &Block| is_result(block) && (block.birth != BEFORE || !window.is_cut);
            let action =
                format!("del {what} at the end of each step: it is still held while the next one runs");
            self.offer_change(SavingKind::DropIdle, action, &changes::release_each_step(window, is_stale));
        }
    }

    fn no_grad(&mut self) {
        let (window, current) = (self.window, self.window.current());
        let is_saved =
            |block: &&Block| block.role == BudgetRole::Activation && block.is_in(StepPhase::Forward);
        if self.trains() || !window.born_in(window.steps[current].span.clone()).iter().any(|it| is_saved(&it))
        {
            return;
        }
        let steps: Vec<_> =
            (0..window.steps.len()).filter(|&step| window.steps[step].backward.is_none()).collect();
        let place = self.scene.window.live().filter(is_saved).max_by_key(|block| block.bytes);
        let place = place.and_then(|block| self.scene.place_of(block)).map(|place| format!(" at {place}"));
        let why = if self.scene.window.has_failed {
            ", if no backward pass follows it"
        } else {
            ": no backward pass follows it"
        };
        let action = format!("run the forward pass{} under torch.no_grad(){why}", place.unwrap_or_default());
        self.offer_change(SavingKind::NoGrad, action, &changes::without_gradients(window, &steps));
    }

    fn smaller_batch(&mut self) {
        let window = self.window;
        if !window
            .blocks
            .iter()
            .any(|block| block.scales && (block.phase.is_some() || block.tensor.is_some()))
        {
            return;
        }
        let batch = self.scene.leading_size.unwrap_or(MAX_PARTS);
        let is_single = batch < 2;
        let (parts, changed) = self.least_factor(if is_single { 2 } else { batch.min(MAX_PARTS) }, |parts| {
            if is_single { changes::shrink_input(window, parts) } else { changes::split_batch(window, parts) }
        });
        let levels = without_fixed(window).levels();
        let scaling = size(super::window::highest(&levels, window.steps[window.current()].span.clone()));
        let what = if is_single { "the input's length or area, since the batch is 1" } else { "the batch" };
        let mut action =
            if parts == 2 { format!("halve {what}") } else { format!("divide {what} by {parts}") };
        if self.trains() && !is_single {
            action += &format!(" and accumulate gradients over {}", counted(parts, "step"));
        }
        action += &format!("; {scaling} of activations and temporaries scales with it");
        self.offer_change(SavingKind::SmallerBatch, action, &changed);
    }

    /// The sets of modules that are worth treating as layers: lists of like ones, and a model's own children.
    fn candidates(&self, weigh: impl Fn(&Block) -> bool) -> Vec<(String, Vec<u32>)> {
        let models = &self.scene.models;
        let mut bytes = BTreeMap::<u32, u64>::new();
        for block in self.window.blocks.iter().filter(|block| weigh(block)) {
            let own = block.module.map(|id| bytes.entry(id).or_default());
            own.into_iter().for_each(|own| *own = own.saturating_add(block.bytes));
        }
        for (id, own) in bytes.clone() {
            for outer in models.lineage(id).skip(1) {
                bytes.entry(outer).and_modify(|sum| *sum = sum.saturating_add(own)).or_insert(own);
            }
        }
        // Lists of one class go together, as the four stages of a ResNet do.
        let mut by_class = BTreeMap::<_, (Vec<String>, Vec<u32>)>::new();
        for list in models.lists() {
            let key = (&models.get(list[0]).class, models.lineage(list[0]).count());
            let (paths, layers) = by_class.entry(key).or_default();
            let path = models.folded_path(list[0]);
            paths.extend((!paths.contains(&path)).then_some(path));
            layers.extend(list);
        }
        let mut found: Vec<_> =
            by_class.into_values().map(|(paths, layers)| (listed(&paths), layers)).collect();
        let is_child = |&id: &u32| models.lineage(id).count() == 2 && models.siblings(id).len() < 2;
        found.extend(bytes.keys().copied().filter(is_child).map(|id| (models.path(id), vec![id])));
        let weight =
            |layers: &[u32]| crate::history::total(layers.iter().filter_map(|id| bytes.get(id).copied()));
        found.retain(|(_, layers)| weight(layers) > 0);
        found.sort_by_cached_key(|(_, layers)| (Reverse(weight(layers)), Reverse(layers.len())));
        found.truncate(MAX_CANDIDATES);
        found
    }

    fn checkpoint(&mut self) {
        let window = self.window;
        let is_saved = |block: &Block| block.role == BudgetRole::Activation && block.is_of_forward();
        let priced = self.candidates(is_saved).into_iter().filter(|_| self.trains()).map(|(name, layers)| {
            (
                self.price(&changes::checkpoint(window, &self.scene.models.calls(window, &layers))),
                name,
                layers.len() > 1,
            )
        });
        // Layer by layer is what libraries have a switch for, so one large module must do clearly better.
        let worth = |&(saves, _, are_layers): &(u64, _, bool)| {
            Reverse(if are_layers { saves } else { saves / 4 * 3 })
        };
        if let Some((saves, name, are_layers)) = priced.min_by_key(worth) {
            let which = if are_layers { "each" } else { "it" };
            let action = format!(
                "checkpoint {name} with torch.utils.checkpoint, which runs {which} again in backward"
            );
            self.offer(SavingKind::Checkpoint, action, saves);
        }
    }

    fn narrower_dtype(&mut self) {
        let parameters = || self.window.blocks.iter().filter(|block| block.role == BudgetRole::Parameter);
        if bytes_of(parameters().filter(|block| block.dtype == Some(Dtype::FLOAT32)))
            > bytes_of(parameters()) / 2
        {
            let action =
                "convert the model and its inputs with .to(torch.bfloat16), which has less precision";
            self.offer_change(
                SavingKind::NarrowerDtype,
                action.into(),
                &changes::narrow(self.window, &self.scene.models),
            );
        }
    }

    fn lighter_optimizer(&mut self) {
        let (name, window) = (optimizers::name(self.scene), self.window);
        let Some(needs) = optimizers::needs(self.scene) else { return };
        if optimizers::can_fuse(self.scene) {
            let action = format!("pass fused=True to {name}, which then needs no temporaries");
            self.offer_change(SavingKind::FusedOptimizer, action, &changes::fuse_optimizer(window));
        }
        if needs.buffers > 0 && self.has(BudgetRole::OptimizerState) {
            let action =
                format!("use Adafactor in place of {name}: it keeps a row and a column for each matrix");
            self.offer_change(
                SavingKind::LighterOptimizer,
                action,
                &changes::factor_optimizer(window, needs.buffers as u64),
            );
        }
    }

    /// The like layers that have the most parameters.
    fn main_layers(&self) -> Option<(String, Vec<u32>)> {
        self.candidates(|block| block.role == BudgetRole::Parameter)
            .into_iter()
            .find(|(_, layers)| layers.len() > 1)
    }

    fn shard(&mut self) {
        let (window, models) = (self.window, &self.scene.models);
        let is_sharded = window.blocks.iter().any(|block| block.traits.is_sharded);
        let Some((name, layers)) = self.main_layers().filter(|_| self.trains() && !is_sharded) else {
            return;
        };
        let (ranks, changed) =
            self.least_factor(MAX_RANKS, |ranks| changes::shard(window, models, &layers, ranks));
        let action = format!("shard over {ranks} GPUs with FSDP: fully_shard {name}, and then the model");
        self.offer_change(SavingKind::Shard, action, &changed);
    }

    fn freeze(&mut self) {
        let (window, models) = (self.window, &self.scene.models);
        let Some((_, layers)) = self.main_layers().filter(|_| self.trains()) else { return };
        let middle = layers[layers.len() / 2];
        let changed = changes::freeze_before(window, models, &models.calls(window, &[middle]));
        let action =
            format!("freeze all that runs before {}, with requires_grad_(False)", models.path(middle));
        self.offer_change(SavingKind::Freeze, action, &changed);
    }
}

fn without_fixed<'a>(window: &Window<'a>) -> Window<'a> {
    changes::without(window, |block| !block.scales)
}

fn listed(paths: &[String]) -> String {
    match paths {
        [rest @ .., last] if (1..6).contains(&rest.len()) => format!("{} and {last}", rest.join(", ")),
        [first, _, ..] => format!("{first} and the {} lists like it", paths.len() - 1),
        _ => paths.concat(),
    }
}

impl Scene<'_> {
    /// It is one of a pile, and an earlier step's. A pile's newest blocks may be the step's own working memory.
    pub(super) fn is_piled(&self, block: &Block) -> bool {
        let (context, origin) = (self.context, &block.origin);
        let is_old = block.role == BudgetRole::Other || block.birth == BEFORE || self.window.steps.len() == 1;
        is_old
            && block.role != BudgetRole::Library
            && (context.growing.contains_key(origin) || context.doubtful.contains_key(origin))
    }

    fn is_leaked(&self, block: &Block) -> bool {
        self.context.growing.get(&block.origin).is_none_or(|growing| growing.is_leak())
    }

    /// `train.py:12`
    pub(super) fn place_of(&self, block: &Block) -> Option<String> {
        let call = self.context.stacks.call(block.origin)?;
        Some(format!("{}:{}", file_name(call.file.as_deref()?), call.line?))
    }

    /// Of the live blocks that count: what holds those of the largest origin, or else where they are from.
    pub(super) fn name_of_largest(&self, counts: impl Fn(&Block) -> bool) -> Option<String> {
        let mut origins = BTreeMap::<_, (Amount, &Block)>::new();
        for block in self.window.live().filter(|block| counts(block)) {
            origins.entry(block.origin).or_insert((Amount::default(), block)).0 +=
                Amount { bytes: block.bytes, blocks: block.count };
        }
        let (amount, block) = origins.into_values().max_by_key(|(amount, _)| amount.bytes)?;
        let place = || self.place_of(block).map(|place| format!("what {place} allocates"));
        Some(budget::holder(self, block, amount).or_else(place).unwrap_or_else(|| "what is kept".into()))
    }
}
