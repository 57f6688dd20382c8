//! Adds up what is live at the moment: by role, by module, and tensor by tensor.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Scene;
use super::frames::operator;
use super::window::{Block, bytes_of};
use crate::incidents::holders_of;
use crate::stacks::Amount;
use crate::{Budget, BudgetRole, ByRole, ModuleShare, TensorReport};
use vramtrace_capture::Dtype;

const MAX_MODULES: usize = 50;
const MAX_TENSORS: usize = 10;

pub fn budget(scene: &Scene) -> Budget {
    let mut by_role = ByRole::default();
    scene.window.live().for_each(|block| by_role.add(block.role, block.bytes));
    Budget { by_role, by_module: by_module(scene), largest: largest(scene) }
}

/// A library's workspace is no part of the module that first needed it.
fn module_of(block: &Block) -> Option<u32> {
    block.module.filter(|_| block.role != BudgetRole::Library)
}

/// The path of the blocks' one module, or of their like layers, and how many those are.
fn name(scene: &Scene, blocks: &[&Block]) -> Option<(String, u64)> {
    let modules: BTreeSet<_> = blocks.iter().filter_map(|block| module_of(block)).collect();
    let first = *modules.first()?;
    let is_exact = modules.len() == 1 && blocks.iter().any(|block| block.is_placed || block.is_model_state());
    let path = if is_exact { scene.models.path(first) } else { scene.models.folded_path(first) };
    Some((path, modules.len() as u64))
}

/// The live blocks in groups, largest first. Like layers count as one module.
fn grouped<'s, 'a, K: Ord>(scene: &'s Scene<'a>, key: impl Fn(&Block<'a>) -> K) -> Vec<Vec<&'s Block<'a>>> {
    let (mut groups, mut paths, mut kinds) =
        (BTreeMap::<_, Vec<_>>::new(), FxHashMap::default(), BTreeMap::new());
    for block in scene.window.live() {
        let kind = module_of(block).map(|id| {
            *paths.entry(id).or_insert_with(|| {
                let next = kinds.len();
                *kinds.entry((scene.models.folded_path(id), &scene.models.get(id).class)).or_insert(next)
            })
        });
        groups.entry((kind, key(block))).or_default().push(block);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_cached_key(|blocks| Reverse(bytes_of(blocks.iter().copied())));
    groups
}

fn by_module(scene: &Scene) -> Vec<ModuleShare> {
    let share = |blocks: Vec<&Block>| {
        let (module, layers) = name(scene, &blocks)?;
        let mut by_role = ByRole::default();
        blocks.iter().for_each(|block| by_role.add(block.role, block.bytes));
        let class = scene.models.get(blocks[0].module?).class.clone();
        Some(ModuleShare { module, class, layers, bytes: by_role.total(), by_role })
    };
    grouped(scene, |_| ()).into_iter().filter_map(share).take(MAX_MODULES).collect()
}

fn largest(scene: &Scene) -> Vec<TensorReport> {
    // The allocator may round like tensors to different sizes.
    let size = |block: &Block| block.elements.unwrap_or(block.bytes);
    let groups = grouped(scene, |block| (block.origin, block.role, block.shape(), block.dtype, size(block)));
    groups.iter().take(MAX_TENSORS).map(|blocks| tensor(scene, blocks)).collect()
}

pub fn tensor(scene: &Scene, blocks: &[&Block]) -> TensorReport {
    let (context, first) = (scene.context, blocks[0]);
    let count = crate::history::total(blocks.iter().map(|block| block.count)).max(1);
    let amount = Amount { bytes: bytes_of(blocks.iter().copied()), blocks: count };
    let (shape, dtype) = (first.shape(), first.dtype.and_then(Dtype::name));
    let is_live = first.is_live_at(scene.window.moment);
    TensorReport {
        bytes: amount.bytes / count,
        count,
        shape: shape.map(<[u64]>::to_vec),
        dtype: dtype.map(str::to_owned),
        description: shape.map(|shape| format!("{}{shape:?}", dtype.unwrap_or_default())),
        operator: operator(context.capture, first.origin),
        module: name(scene, blocks).map(|(path, _)| path),
        holder: is_live.then(|| holder(scene, first, amount)).flatten(),
        role: first.role,
        site: context.stacks.site(first.origin, amount),
    }
}

/// Only if one holder has most of the origin's blocks, since a picture does not say which has which.
pub fn holder(scene: &Scene, block: &Block, amount: Amount) -> Option<String> {
    let mut holders = holders_of(scene.context, block.origin, amount, scene.event).into_iter();
    Some(holders.find(|(_, part)| part.bytes > amount.bytes / 2)?.0?.text())
}
