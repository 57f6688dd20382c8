//! What an origin's frames say of its blocks.

use crate::StepPhase;
use crate::standing::with_slashes;
use vramtrace_capture::{Call, Capture, ChainId, OriginId};

fn calls(capture: &Capture, chain: ChainId) -> impl Iterator<Item = &Call> {
    capture.frames_of(chain).flat_map(|frame| &frame.calls)
}

fn is_in(call: &Call, path: &str) -> bool {
    call.file.as_deref().is_some_and(|file| with_slashes(file).contains(path))
}

/// The part of a step in which an origin allocates. `None` outside any module, optimizer and backward pass.
pub fn phase_of(capture: &Capture, id: OriginId) -> Option<StepPhase> {
    let origin = capture.origin(id);
    if origin.backward.is_some() {
        return Some(StepPhase::Backward);
    }
    // The innermost decides, since an optimizer may call a closure that runs the model.
    calls(capture, origin.python).find_map(|call| {
        if call.function == "_call_impl" {
            Some(StepPhase::Forward)
        } else {
            is_in(call, "torch/optim/").then_some(StepPhase::Optimizer)
        }
    })
}
