//! A page's frames, each stored once, and its stacks as a tree of them.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::detail::Detail;
use vramtrace_analysis::{Site, StackFrame, calls_of};
use vramtrace_capture::{Capture, FrameId};

type FrameKey = (String, Option<String>, Option<u32>, Option<String>, bool);

/// A stack's native part and its Python part, each given as its innermost node. Storing the parts separately
/// lets stacks share far more nodes.
pub type Stack = [usize; 2];

pub struct Frames {
    depth: usize,
    pub frames: Vec<Value>,
    frame_ids: FxHashMap<FrameKey, usize>,
    /// By recorded frame: its calls, innermost first.
    calls: FxHashMap<FrameId, Vec<usize>>,
    /// Each node's caller and frame. Node 0 is the root, and has neither.
    pub nodes: Vec<[usize; 2]>,
    node_ids: FxHashMap<[usize; 2], usize>,
}

impl Frames {
    pub fn new(detail: Detail) -> Self {
        Self {
            depth: detail.frames(),
            frames: Vec::new(),
            frame_ids: FxHashMap::default(),
            calls: FxHashMap::default(),
            nodes: vec![[0, 0]],
            node_ids: FxHashMap::default(),
        }
    }

    pub fn of_site(&mut self, stack: &[StackFrame]) -> Stack {
        let (native, python) = stack.split_at(stack.iter().take_while(|it| it.module.is_some()).count());
        [native, python].map(|part| {
            let frames: Vec<_> = part.iter().map(|frame| self.frame(frame.clone())).collect();
            self.node(&frames)
        })
    }

    pub fn of_chains(&mut self, capture: &Capture, chains: [&[FrameId]; 2]) -> Stack {
        chains.map(|chain| {
            let mut frames = Vec::new();
            for &id in chain {
                if !self.calls.contains_key(&id) {
                    let calls = calls_of(capture, id).map(|call| self.frame(call)).collect();
                    self.calls.insert(id, calls);
                }
                frames.extend_from_slice(&self.calls[&id]);
            }
            self.node(&frames)
        })
    }

    fn frame(&mut self, frame: StackFrame) -> usize {
        let key = (frame.function.clone(), frame.file.clone(), frame.line, frame.module.clone(), frame.user);
        *self.frame_ids.entry(key).or_insert_with(|| {
            self.frames.push(json!(frame));
            self.frames.len() - 1
        })
    }

    /// A chain that is too deep keeps its outer frames, where the user's code is.
    fn node(&mut self, innermost_first: &[usize]) -> usize {
        innermost_first.iter().rev().take(self.depth).fold(0, |caller, &frame| {
            *self.node_ids.entry([caller, frame]).or_insert_with(|| {
                self.nodes.push([caller, frame]);
                self.nodes.len() - 1
            })
        })
    }
}

/// A site without its figures and its stack.
pub fn place(site: &Site) -> Value {
    json!({
        "file": site.file, "line": site.line, "function": site.function, "source": site.source,
        "backward": site.backward,
    })
}
