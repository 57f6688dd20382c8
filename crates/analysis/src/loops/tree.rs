//! Joins all stacks into one tree of calls and loops.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use vramtrace_capture::{
    Call, Capture, ChainId, Clock, FrameId, Origin, OriginId, Place, Sample, Series, fact,
};

use super::count;
use super::{Loop, LoopId};
use crate::standing::{Standing, installed_path, standing, with_slashes};

pub type NodeId = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    /// A frame, and which of the calls that are inlined in it.
    Call(FrameId, usize),
    /// A file and a line, or with no lines the frame that recurs.
    Loop(Option<&'a str>, u32),
}

#[derive(Default)]
pub struct Node<'a> {
    /// A child comes after its parent.
    pub children: Vec<NodeId>,
    pub call: Option<&'a Call>,
    pub is_loop: bool,
    /// The innermost loop that it is, or is in.
    pub within: Option<LoopId>,
    is_in_model: bool,
    /// The origins whose stacks end here. Under Python their native frames are left out.
    pub origins: Vec<OriginId>,
    /// If the recorder counted how often control entered this call, the last time that it did.
    pub last_entry: Option<&'a Sample>,
}

struct Tree<'a> {
    capture: &'a Capture,
    nodes: Vec<Node<'a>>,
    index: FxHashMap<(NodeId, Key<'a>), NodeId>,
    loops: Vec<Loop<'a>>,
    /// What control kept coming back to, although no loop is known to be around it, and its first line.
    recurring: FxHashMap<Recurring<'a>, Option<u32>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Recurring<'a> {
    Call(FrameId),
    /// A Python function with no loop, which a new thread or native code calls each time: its file and name.
    Function(Option<&'a str>, &'a str),
}

fn recurring(capture: &Capture, id: FrameId) -> Recurring<'_> {
    match capture.frame(id).calls.first().filter(|call| call.flow.is_some()) {
        Some(call) => Recurring::Function(call.file.as_deref(), &call.function),
        None => Recurring::Call(id),
    }
}

/// Every loop, and by origin the innermost one on its stack.
pub fn loops_of(capture: &Capture) -> (Vec<Loop<'_>>, Vec<Option<LoopId>>) {
    let heads = || {
        capture.series.iter().filter_map(|series| match &series.clock {
            Clock::Loop { path } if !series.samples.is_empty() => Some((series, own_frames(capture, path))),
            _ => None,
        })
    };
    let unexplained = heads().filter_map(|(_, path)| {
        let calls = |id: &FrameId| capture.frame(*id).calls.iter();
        let is_read = calls(path.last()?).any(|call| call.flow.is_some() || call.source.is_some());
        let has_loop = path.iter().flat_map(calls).any(|call| !call.loops.is_empty());
        path.last().copied().filter(|_| !(is_read && has_loop))
    });
    let (nodes, index) = (vec![Node::default()], FxHashMap::default());
    let mut tree = Tree { capture, nodes, index, loops: Vec::new(), recurring: FxHashMap::default() };
    for id in unexplained {
        let line = capture.frame(id).calls.last().and_then(|call| call.line);
        let first = tree.recurring.entry(recurring(capture, id)).or_insert(line);
        *first = line.min(*first);
    }

    let (mut ends, mut innermost) = (FxHashMap::default(), Vec::new());
    let mut end_of = |tree: &mut Tree<'_>, chain: ChainId| {
        *ends.entry(chain).or_insert_with(|| {
            let path: Vec<_> = capture.chains[chain.0 as usize].frames.iter().rev().copied().collect();
            tree.insert(&own_frames(capture, &path))
        })
    };
    for ((id, origin), usage) in (0..).zip(&capture.origins).zip(&capture.usage) {
        let end = end_of(&mut tree, chain_of(origin));
        innermost.push(tree.nodes[end].within);
        if let Some(backward) = origin.backward {
            let made_at =
                if backward.forward == ChainId::NONE { end } else { end_of(&mut tree, backward.forward) };
            tree.each_around(made_at, |found| found.trains = true);
            // A loop that runs backward is not over layers, even if it is in a module's `forward`.
            tree.each_around(end, |found| found.is_in_model &= !found.is_users);
        } else if usage.allocations > 0 && !origin.space.kind.is_pages() {
            tree.nodes[end].origins.push(OriginId(id));
        }
        let is_in_model = tree.nodes[end].is_in_model && crate::standing::is_in_model(capture, origin);
        tree.each_around(end, |found| {
            if usage.allocations > 0 {
                let start = if found.span.end == 0 { usage.first } else { found.span.start.min(usage.first) };
                found.span = start..found.span.end.max(usage.last);
            }
            found.allocations = found.allocations.saturating_add(usage.allocations);
            found.calls_model |= is_in_model;
        });
    }
    let heads: Vec<_> = heads().map(|(series, path)| (series, tree.insert(&path))).collect();
    for &(series, node) in &heads {
        // A head in the native code under a Python call counts that code's allocations, and not the call.
        if matches!(&series.clock, Clock::Loop { path } if own_frames(capture, path).len() == path.len()) {
            tree.nodes[node].last_entry = series.samples.last();
        }
    }
    tree.prefer_exact_counts();
    count::count_passes(capture, &tree.nodes, &innermost, &mut tree.loops);
    for id in 0..tree.loops.len() {
        tree.loops[id].series = tree.best_series(id, &heads);
    }
    (tree.loops, innermost)
}

fn chain_of(origin: &Origin) -> ChainId {
    let chains = [origin.backward.map_or(ChainId::NONE, |backward| backward.caller), origin.python];
    chains.into_iter().find(|&chain| chain != ChainId::NONE).unwrap_or(origin.native)
}

/// A path's Python frames if it has any, and otherwise those before the runtime's calls that lead to our hook.
fn own_frames(capture: &Capture, path: &[FrameId]) -> Vec<FrameId> {
    let python =
        path.iter().take_while(|&&id| matches!(capture.frame(id).place, Place::Python { .. })).count();
    path[..if python > 0 { python } else { crate::standing::frames_before_the_hook(capture, path) }].to_vec()
}

impl<'a> Tree<'a> {
    fn insert(&mut self, path: &[FrameId]) -> NodeId {
        let (capture, mut node) = (self.capture, 0);
        for &id in path {
            let frame = capture.frame(id);
            let is_python = matches!(frame.place, Place::Python { .. });
            for inlined in (0..frame.calls.len().max(1)).rev() {
                let call = frame.calls.get(inlined);
                // A forked worker's stack begins with its parent's, whose loops are not its own.
                if call.is_some_and(starts_process) {
                    node = 0;
                }
                let is_in_model =
                    self.nodes[node].is_in_model || call.is_some_and(|it| is_machinery(it, is_python));
                let mut lines =
                    call.map_or_else(Vec::new, |call| call.loops.iter().copied().map(Some).collect());
                if lines.is_empty() && inlined + 1 >= frame.calls.len() {
                    lines.extend(self.recurring.get(&recurring(capture, id)));
                }
                for line in lines {
                    let key = Key::Loop(call.and_then(|call| call.file.as_deref()), line.unwrap_or(id.0));
                    let (parent, is_new) = (self.nodes[node].within, !self.index.contains_key(&(node, key)));
                    node = self.child(node, key, call, is_in_model);
                    if is_new {
                        let is_users = standing(capture, frame, call) == Standing::User;
                        (self.nodes[node].is_loop, self.nodes[node].within) = (true, Some(self.loops.len()));
                        self.loops.push(Loop {
                            parent,
                            call,
                            line,
                            is_users,
                            is_in_model,
                            ..Loop::default()
                        });
                    }
                }
                node = self.child(node, Key::Call(id, inlined), call, is_in_model);
            }
        }
        node
    }

    fn child(&mut self, parent: NodeId, key: Key<'a>, call: Option<&'a Call>, is_in_model: bool) -> NodeId {
        *self.index.entry((parent, key)).or_insert_with(|| {
            let id = self.nodes.len();
            self.nodes.push(Node { call, within: self.nodes[parent].within, is_in_model, ..Node::default() });
            self.nodes[parent].children.push(id);
            id
        })
    }

    /// The heap is sampled, so its counts are too low. They are left out wherever something else is counted.
    fn prefer_exact_counts(&mut self) {
        let capture = self.capture;
        let is_exact = |origin: &OriginId| !capture.origin(*origin).space.kind.is_on_heap();
        let mut has_exact = vec![false; self.nodes.len()];
        for (id, node) in self.nodes.iter_mut().enumerate().rev() {
            has_exact[id] = node.children.iter().any(|&child| has_exact[child])
                || node.origins.iter().any(|it| is_exact(it) && capture.usage[it.0 as usize].allocations > 1);
            if has_exact[id] && capture.process.facts.contains_key(fact::HOST_MEMORY) {
                node.children.retain(|&child| has_exact[child]);
                node.origins.retain(is_exact);
            }
        }
    }

    fn each_around(&mut self, node: NodeId, mut visit: impl FnMut(&mut Loop)) {
        let mut next = self.nodes[node].within;
        while let Some(id) = next {
            visit(&mut self.loops[id]);
            next = self.loops[id].parent;
        }
    }

    /// Of the series that went on to the loop's end: its own, nearest the top of its body, or else an inner loop's.
    fn best_series(&self, id: LoopId, heads: &[(&'a Series, NodeId)]) -> Option<&'a Series> {
        let own = &self.loops[id];
        let ranked = heads.iter().filter_map(|&(series, node)| {
            let mut around =
                std::iter::successors(self.nodes[node].within, |&inner| self.loops[inner].parent);
            let (depth, last) = (around.position(|outer| outer == id)?, series.samples.last()?);
            let is_whole = depth == 0 && (last.pass + 1).abs_diff(own.passes) <= 1;
            let left = own.span.end.saturating_sub(last.event);
            let lasts = is_whole || left <= 2 * own.width() / own.passes.clamp(1, 16);
            let line = self.nodes[node].call.and_then(|call| call.line);
            lasts.then_some((
                (is_whole, Reverse(depth), Reverse(line.filter(|_| is_whole)), last.pass),
                series,
            ))
        });
        ranked.max_by_key(|&(rank, _)| rank).map(|(_, series)| series)
    }
}

fn starts_process(call: &Call) -> bool {
    call.function == "_bootstrap"
        && call.file.as_deref().is_some_and(|it| it.ends_with("multiprocessing/process.py"))
}

/// Whether the loops in a call, and in those that it makes, are mostly over a model's layers or parameters.
fn is_machinery(call: &Call, is_python: bool) -> bool {
    if !is_python {
        return call.function.starts_with("torch::autograd::");
    }
    let file = &*with_slashes(call.file.as_deref().unwrap_or_default());
    let path = installed_path(file).or_else(|| Some(&file[file.rfind("/torch/")? + 1..])).unwrap_or(file);
    crate::libraries::frames::MACHINERY.iter().any(|package| path.starts_with(package))
        || file.ends_with("/copy.py")
}
