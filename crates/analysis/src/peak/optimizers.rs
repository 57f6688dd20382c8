//! How much memory each of PyTorch's optimizers takes.

use super::Scene;
use crate::StepPhase;
use crate::parameters::optimizer_name;
use vramtrace_capture::Optimizer;

/// In copies of the trainable parameters.
#[derive(Clone, Copy)]
pub struct Needs {
    pub buffers: usize,
    /// While it updates all parameters at once.
    pub temporaries: usize,
}

/// By class: buffers, temporaries, and whether it takes `fused=True`.
const KNOWN: [(&str, usize, usize, bool); 10] = [
    ("Adam", 2, 1, true),
    ("AdamW", 2, 1, true),
    ("NAdam", 2, 1, false),
    ("RAdam", 2, 1, false),
    ("Adamax", 2, 1, false),
    ("Adadelta", 2, 2, false),
    ("Adagrad", 1, 2, false),
    ("RMSprop", 1, 1, false),
    ("SGD", 0, 0, true),
    ("Adafactor", 0, 0, false),
];

/// The one that a picture saw, or else the one whose frames allocated.
fn optimizer(scene: &Scene) -> Option<Optimizer> {
    let seen = scene.sightings.optimizers.and_then(<[Optimizer]>::first).cloned();
    seen.or_else(|| {
        let block =
            scene.window.blocks.iter().rfind(|block| block.is_in(StepPhase::Optimizer) && block.count > 0)?;
        let class = optimizer_name(scene.context.capture, block.origin)?.into();
        Some(Optimizer { class, ..Optimizer::default() })
    })
}

pub fn name(scene: &Scene) -> String {
    optimizer(scene).map_or("the optimizer".into(), |optimizer| optimizer.class)
}

pub fn can_fuse(scene: &Scene) -> bool {
    optimizer(scene)
        .is_some_and(|it| KNOWN.iter().any(|&(class, .., can_fuse)| class == it.class && can_fuse))
}

pub fn needs(scene: &Scene) -> Option<Needs> {
    let optimizer = optimizer(scene)?;
    let &(_, buffers, temporaries, _) = KNOWN.iter().find(|known| known.0 == optimizer.class)?;
    Some(Needs {
        buffers: buffers + usize::from(optimizer.has_momentum) + usize::from(optimizer.has_amsgrad),
        temporaries: if optimizer.is_foreach { temporaries } else { 0 },
    })
}
