//! Finds which `nn.Module` is running, and reads a model's tree of modules when it first runs.
//!
//! An operator runs without the GIL, so the tree is read through [`Memory`], where a race costs only an answer.

use std::ops::ControlFlow::{Break, Continue};

use rustc_hash::FxHashSet;
use vramtrace::internal::ledger::{FoundModule, Instance, Ledger, Lookup};
use vramtrace::internal::stack::{python_layout, python_receivers};
use vramtrace_capture::{Member, NnModule, Parameter};

use super::graph::{self, Link};
use super::objects::Objects;
use crate::memory::Memory;

/// `Module.__call__`. Unlike `_call_impl` it has no closure, so its `self` is not in a cell.
const CALL: &str = "_wrapped_call_impl";
const LARGEST_TREE: usize = 1 << 16;

/// The innermost module that this thread is running.
#[inline]
pub fn running(ledger: &Ledger) -> Option<u32> {
    let mut found = Lookup::Stray;
    python_receivers(CALL, |address, class| {
        found = ledger.module(Instance { address, class });
        if let Lookup::Stray = found { Continue(()) } else { Break(()) }
    });
    match found {
        Lookup::Module(id) => Some(id),
        Lookup::Stray => None,
        Lookup::Unknown => learn(ledger),
    }
}

#[cold]
fn learn(ledger: &Ledger) -> Option<u32> {
    let mut stack = Vec::new();
    python_receivers(CALL, |address, class| {
        stack.push(Instance { address, class });
        Continue(())
    });
    let known = |instance| if let Lookup::Module(id) = ledger.module(instance) { Some(id) } else { None };
    let mut parent = None;
    for (depth, &instance) in stack.iter().rev().enumerate() {
        // The outermost is read again even if it is known, since it may have gained modules.
        let is_unknown = matches!(ledger.module(instance), Lookup::Unknown);
        if is_unknown || depth == 0 && known(instance).is_some_and(|id| ledger.is_whole_model(id)) {
            let tree = read_tree(instance, parent.is_some());
            let is_bare = tree.len() <= 1 && tree.iter().all(|found| found.module.parameters.is_empty());
            ledger.add_modules(parent, tree);
            if is_bare || known(instance).is_none() {
                ledger.add_stray_class(instance.class);
            }
        }
        parent = known(instance).or(parent);
    }
    parent
}

/// Parents come first, and children in the order in which they were registered.
fn read_tree(root: Instance, has_caller: bool) -> Vec<FoundModule> {
    let Some((layout, mut memory)) = python_layout().zip(Memory::new()) else { return Vec::new() };
    let mut torch = graph::Reader::new(&mut memory, false);
    let mut objects = Objects { memory, layout };
    // A module that its caller keeps in a plain list has no name there.
    let name = if has_caller { format!("<{}>", objects.class_name(root.class)) } else { String::new() };
    let (mut tree, mut seen, mut pending) =
        (Vec::new(), FxHashSet::default(), vec![(None, name, root.address)]);
    while let Some((parent, name, address)) = pending.pop().filter(|_| tree.len() < LARGEST_TREE) {
        let Some(class) = objects.class(address).filter(|_| seen.insert(address)) else { continue };
        let attributes = objects.attributes(address);
        let mut table = |name: &str| {
            let found = attributes.iter().find(|(own, _)| own == name);
            found.map_or_else(Vec::new, |&(_, table)| objects.entries(table))
        };
        let (children, parameters, buffers) = (table("_modules"), table("_parameters"), table("_buffers"));
        let children = children.into_iter().rev();
        pending.extend(children.map(|(name, child)| (Some(tree.len() as u32), name, child)));

        let module = NnModule { parent, name, class: objects.class_name(class), parameters: Vec::new() };
        let mut found = FoundModule { instance: Instance { address, class }, module, members: Vec::new() };
        let memory = &mut objects.memory;
        for (member, table) in [(Member::Parameter, parameters), (Member::Buffer, buffers)] {
            for (_, python) in table {
                let Some(tensor) = torch.tensor_of(memory, python) else { continue };
                let mut links = Vec::new();
                torch.tensor(memory, tensor, &mut links);
                let data =
                    links.iter().find_map(|link| if let Link::Data(at) = link { Some(*at) } else { None });
                found.members.extend(data.map(|data| (data as u64, member)));
                let elements = graph::Reader::elements(memory, tensor, python);
                if let Some((elements, each)) = elements.filter(|_| member == Member::Parameter) {
                    found.module.parameters.push(Parameter {
                        elements,
                        bytes: elements.saturating_mul(each),
                        is_trainable: torch.requires_gradient(memory, tensor),
                        is_tied: !seen.insert(python),
                    });
                }
            }
        }
        tree.push(found);
    }
    tree
}
