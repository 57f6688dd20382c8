//! Converts a snapshot's stacks, in which Python and native frames are mixed, to origins.

use rustc_hash::FxHashMap;

use super::snapshot::{Frame, Snapshot};
use super::trace::Action;
use vramtrace::internal::ledger::Replay;
use vramtrace_capture::{Backward, Capture, FrameId, Origin, OriginId, OwnerId, Place, Space, file_name};

const MAX_DEPTH: usize = 512;
/// A temporary owner, which keeps the origins of backward's frameless blocks apart from those with no known
/// stack.
const IN_BACKWARD: &str = "backward";
const NATIVE_EXTENSIONS: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "hxx", "inl", "tcc", "rs", "S", "so"];

pub struct Origins<'a> {
    snapshot: &'a Snapshot,
    /// For each of the snapshot's frames: its id in the capture, and whether it is a Python frame.
    frames: Vec<(FrameId, bool)>,
    known: FxHashMap<(Space, u32), OriginId>,
    /// The trace was recorded with `stacks="python"`.
    has_only_python_stacks: bool,
}

impl<'a> Origins<'a> {
    pub fn new(snapshot: &'a Snapshot, replay: &mut Replay) -> Self {
        let frames = snapshot.frames.iter().map(|frame| {
            let is_python = is_python(frame);
            let place = if is_python { Place::Python { instruction: frame.line } } else { Place::Named };
            // With no line, a native frame's file is only a name from the symbol table.
            let file = if &*frame.file == "??" || (frame.line == 0 && !is_python) { "" } else { &frame.file };
            (replay.frame(place, &frame.function, file, frame.line), is_python)
        });
        let mut entries = snapshot.traces.iter().flat_map(|trace| trace.entries());
        let has_only_python_stacks = !snapshot.frames.is_empty()
            && snapshot.frames.iter().all(is_python)
            && entries.any(|entry| entry.action == Action::Allocate && entry.stack != 0);
        Self { snapshot, frames: frames.collect(), known: FxHashMap::default(), has_only_python_stacks }
    }

    /// The origin of a request in the trace. One with no Python frames, where others have them, came from a
    /// thread that runs no Python, and in PyTorch that is backward's.
    pub fn of_request(&mut self, replay: &mut Replay, space: Space, stack: u32) -> OriginId {
        if stack == 0 && self.has_only_python_stacks {
            return replay.origin(space, &[], &[], IN_BACKWARD);
        }
        self.of(replay, space, stack)
    }

    pub fn of(&mut self, replay: &mut Replay, space: Space, stack: u32) -> OriginId {
        *self.known.entry((space, stack)).or_insert_with(|| {
            let stack = self.snapshot.stacks[stack as usize].iter().map(|&index| index as usize);
            let stack = stack.skip_while(|&index| is_recorder(&self.snapshot.frames[index]));
            let frames = stack.map(|index| self.frames[index]).take(MAX_DEPTH);
            // Native frames outside the innermost Python frame belong to the interpreter, so they are
            // dropped.
            let native: Vec<_> =
                frames.clone().take_while(|(_, is_python)| !is_python).map(|it| it.0).collect();
            let python: Vec<_> = frames.filter(|(_, is_python)| *is_python).map(|it| it.0).collect();
            replay.origin(space, &native, &python, "")
        })
    }
}

/// Marks the origins that are in backward. Its thread has no Python frames, but its native ones name the
/// autograd node.
pub fn mark_backward(capture: &mut Capture) {
    let mut operators = FxHashMap::<String, OwnerId>::default();
    for index in 0..capture.origins.len() {
        let origin = capture.origins[index];
        let autograd = || {
            let calls = capture.frames_of(origin.native).flat_map(|frame| &frame.calls);
            calls.filter_map(|call| call.function.strip_prefix("torch::autograd::"))
        };
        let node = autograd().find_map(|function| function.split_once("::apply("));
        let node = node.map(|(node, _)| node.trim_start_matches("generated::").to_owned());
        // The engine allocates between nodes too, as when it sums a gradient down to its parameter's shape.
        let is_backward = node.is_some()
            || autograd().any(|function| function.starts_with("Engine::"))
            || capture.owner(origin.owner) == Some(IN_BACKWARD);
        if !is_backward {
            continue;
        }
        let operator = node.map_or(OwnerId::NONE, |name| {
            *operators.entry(name).or_insert_with_key(|name| {
                capture.owners.push(name.clone());
                OwnerId(capture.owners.len() as u32 - 1)
            })
        });
        let backward = Some(Backward { operator, ..Backward::default() });
        capture.origins[index] = Origin { backward, owner: OwnerId::NONE, ..origin };
    }
}

/// A script need not end in `.py`, and a notebook's cell has no file at all.
fn is_python(frame: &Frame) -> bool {
    let name = file_name(&frame.file);
    let looks_native = name.split('.').skip(1).any(|extension| NATIVE_EXTENSIONS.contains(&extension))
        || matches!(name, "" | "??")
        || frame.line == 0
        || frame.function.contains("::")
        || frame.file.contains("/include/");
    name.ends_with(".py") || !looks_native
}

/// Whether a frame is in PyTorch's own code for recording the stack.
fn is_recorder(frame: &Frame) -> bool {
    ["torch::unwind::", "torch::CapturedTraceback::", "torch::cuda::(anonymous namespace)::gather"]
        .iter()
        .any(|start| frame.function.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_frames_are_told_from_native_ones() {
        let check = |(file, function, line): (&str, &str, u32)| {
            is_python(&Frame { file: file.into(), function: function.into(), line })
        };
        let python =
            [(r"C:\work\a.c.py", "f", 3), ("<ipython-input-2>", "<module>", 1), ("bin/train", "main", 9)];
        let native =
            [("??", "_start", 0), ("Objects/call.c", "_PyObject_Call", 290), ("libc.so.6", "clone", 1)];
        assert_eq!((python.map(check), native.map(check)), ([true; 3], [false; 3]));
    }
}
