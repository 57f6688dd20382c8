//! What an origin's frames say of its blocks. This is all that a PyTorch snapshot has to go by.

use crate::StepPhase;
use crate::standing::with_slashes;
use vramtrace_capture::{Call, Capture, ChainId, Origin, OriginId};

fn calls(capture: &Capture, chain: ChainId) -> impl Iterator<Item = &Call> {
    capture.frames_of(chain).flat_map(|frame| &frame.calls)
}

fn is_in(call: &Call, path: &str) -> bool {
    call.file.as_deref().is_some_and(|file| with_slashes(file).contains(path))
}

/// The part of a step in which an origin allocates. `None` outside any module, optimizer and backward pass.
pub fn phase_of(capture: &Capture, id: OriginId) -> Option<StepPhase> {
    let is_evaluating = capture.tensors.evaluating.binary_search(&id).is_ok();
    Traits::of(capture, id).phase(!is_evaluating)
}

#[derive(Clone, Copy, Default)]
pub struct Traits {
    phase: Option<StepPhase>,
    pub is_in_module: bool,
    pub has_frames: bool,
    is_checkpointed: bool,
    /// It builds a module, moves one to the device, or shards or gathers its weights.
    pub makes_parameters: bool,
    /// It puts the weights of a recurrent layer in one block.
    pub packs_weights: bool,
    pub makes_optimizer_state: bool,
    /// It is autocast's copy of a weight.
    pub casts_weight: bool,
    /// It converts to float32 whatever the model's type is.
    pub upcasts: bool,
    pub is_sharded: bool,
    pub is_of_cudnn: bool,
}

impl Traits {
    pub fn of(capture: &Capture, id: OriginId) -> Self {
        let origin = capture.origin(id);
        let python = || calls(capture, origin.python);
        let has_file = |path| python().any(|call| is_in(call, path));
        let is_within = |path, functions: &[&str]| {
            python().any(|call| functions.contains(&call.function.as_str()) && is_in(call, path))
        };
        let is_native = |name| calls(capture, origin.native).any(|call| call.function.contains(name));
        let is_module_call = |call: &Call| call.function == "_call_impl";
        // The innermost decides, since an optimizer may call a closure that runs the model.
        let innermost = python().find_map(|call| match call {
            _ if is_module_call(call) => Some(StepPhase::Forward),
            _ => is_in(call, "torch/optim/").then_some(StepPhase::Optimizer),
        });
        let is_backward = origin.backward.is_some() || is_native("torch::autograd::Engine::");
        let forward = origin.backward.map_or(origin.python, |backward| backward.forward);
        Self {
            phase: if is_backward { Some(StepPhase::Backward) } else { innermost },
            is_in_module: innermost == Some(StepPhase::Forward),
            has_frames: origin.python != ChainId::NONE || origin.native != ChainId::NONE,
            is_checkpointed: has_file("torch/utils/checkpoint.py"),
            makes_parameters: innermost.is_none()
                && is_within("torch/nn/modules/", &["_apply", "__init__", "flatten_parameters"])
                || is_within(
                    "torch/distributed/fsdp/",
                    &["_init_sharded_param", "reset_sharded_param", "alloc_all_gather_outputs", "shard"],
                ),
            packs_weights: is_within("torch/nn/modules/", &["flatten_parameters"]),
            makes_optimizer_state: innermost == Some(StepPhase::Optimizer)
                && python().any(|call| call.function == "_init_group"),
            casts_weight: is_native("autocast::cached_cast"),
            upcasts: calls(capture, forward).any(|call| is_in(call, "transformers/loss/")),
            is_sharded: has_file("torch/distributed/fsdp/") || has_file("deepspeed/runtime/zero/"),
            is_of_cudnn: is_native("cudnn") || is_native("convolution"),
        }
    }

    /// A checkpointed forward pass may run with gradients off, and is still training.
    pub fn phase(&self, records_gradients: bool) -> Option<StepPhase> {
        match self.phase {
            Some(StepPhase::Forward) if !records_gradients && !self.is_checkpointed => {
                Some(StepPhase::Evaluation)
            }
            phase => phase,
        }
    }
}

/// An allocator reports a failure from another line than a success, so a request has an origin of its own. This gives
/// the one that the same call has when it succeeds: that of the same operator with the most outer frames in common.
pub fn usual_origin(capture: &Capture, request: OriginId) -> OriginId {
    let own = capture.origin(request);
    let outwards = |chain| Vec::from_iter(capture.frames_of(chain));
    let (frames, name) = (outwards(own.native), operator(capture, request));
    let is_alike = |&(id, other): &(OriginId, &Origin)| {
        Origin { native: own.native, ..*other } == *own
            && capture.usage.get(id.0 as usize).is_some_and(|usage| usage.allocations > 0)
            && operator(capture, id) == name
    };
    let shared = |&(_, other): &(OriginId, &Origin)| {
        outwards(other.native).iter().rev().zip(frames.iter().rev()).take_while(|(a, b)| a == b).count()
    };
    (0..)
        .map(OriginId)
        .zip(&capture.origins)
        .filter(is_alike)
        .max_by_key(shared)
        .map_or(request, |(id, _)| id)
}

/// The autograd node, or else the outermost of PyTorch's operators, which is the one that the program called.
pub fn operator(capture: &Capture, id: OriginId) -> Option<String> {
    let origin = capture.origin(id);
    let node =
        origin.backward.filter(|_| origin.python == ChainId::NONE).and_then(|it| capture.owner(it.operator));
    let operators = calls(capture, origin.native)
        .filter_map(|call| Some(call.function.strip_prefix("at::_ops::")?.split_once("::")?.0));
    node.or(operators.last().map(without_overload)).map(str::to_owned)
}

/// `add_Tensor` is an overload of `add`.
fn without_overload(operator: &str) -> &str {
    const OVERLOADS: [&str; 8] =
        ["_Tensor", "_Scalar", "_int", "_dim", "_input", "_memory_format", "_dtype", "_out"];
    &operator
        [..OVERLOADS.iter().filter_map(|overload| operator.find(overload)).min().unwrap_or(operator.len())]
}
