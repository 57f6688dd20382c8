//! The shapes of a PyTorch program's tensors, and the modules that made them.

use serde::{Deserialize, Serialize};

use super::OriginId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tensors {
    /// Each distinct one once.
    pub descriptions: Vec<Tensor>,
    /// Oldest first. A warm step's blocks have none, and are like the earlier ones of their origin and size.
    pub notes: Vec<TensorNote>,
    /// What the request of a shortage was for, by its event.
    pub requests: Vec<(u64, Tensor)>,
    /// A parent comes before its children.
    pub modules: Vec<NnModule>,
    /// The origins in a module that have only ever run with gradients off, in order.
    pub evaluating: Vec<OriginId>,
}

/// Says which description is that of one block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorNote {
    pub address: u64,
    pub size: u64,
    pub birth: u64,
    pub origin: OriginId,
    pub description: u32,
}

/// What a block was allocated as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tensor {
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<Dtype>,
    /// The module that it is a member of, or else the innermost that was running.
    pub module: Option<u32>,
    pub records_gradients: bool,
    pub member: Option<Member>,
}

impl Tensor {
    pub fn elements(&self) -> Option<u64> {
        Some(self.shape.as_ref()?.iter().fold(1, |count, &size| count.saturating_mul(size)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Member {
    Parameter,
    Buffer,
}

/// A `c10::ScalarType`, whose numbers PyTorch keeps from release to release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dtype(pub u8);

impl Dtype {
    pub const UINT8: Self = Self(0);
    pub const FLOAT32: Self = Self(6);

    fn known(self) -> Option<(&'static str, u64)> {
        Some(match self.0 {
            0 => ("uint8", 1),
            1 => ("int8", 1),
            2 => ("int16", 2),
            3 => ("int32", 4),
            4 => ("int64", 8),
            5 => ("float16", 2),
            6 => ("float32", 4),
            7 => ("float64", 8),
            8 => ("complex32", 4),
            9 => ("complex64", 8),
            10 => ("complex128", 16),
            11 => ("bool", 1),
            15 => ("bfloat16", 2),
            23 => ("float8_e5m2", 1),
            24 => ("float8_e4m3fn", 1),
            27 => ("uint16", 2),
            28 => ("uint32", 4),
            29 => ("uint64", 8),
            _ => return None,
        })
    }

    pub fn name(self) -> Option<&'static str> {
        Some(self.known()?.0)
    }

    /// Of one element. The types that have no name here take a byte.
    #[inline]
    pub fn bytes(self) -> u64 {
        self.known().map_or(1, |(_, bytes)| bytes)
    }

    pub fn is_float(self) -> bool {
        matches!(self.0, 5..=7 | 15 | 23 | 24)
    }
}

/// A `torch.nn.Module`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NnModule {
    pub parent: Option<u32>,
    /// Its name in its parent. Empty for a whole model.
    pub name: String,
    pub class: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub elements: u64,
    pub bytes: u64,
    pub is_trainable: bool,
    /// An earlier module has it too.
    pub is_tied: bool,
}

/// A `torch.optim.Optimizer`, with the settings of its first group that decide how much memory it takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Optimizer {
    pub class: String,
    pub has_momentum: bool,
    pub has_amsgrad: bool,
    /// It updates all parameters at once, with temporaries of their size: neither `fused` nor `foreach=False`.
    pub is_foreach: bool,
}
