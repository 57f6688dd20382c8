//! The tensor libraries of Rust and C++: how to tell their frames, and how each spells a remedy.

#[derive(Debug, PartialEq)]
pub struct Spelling {
    /// Parts of its frames' names or files. With only line tables, a function's name lacks its crate.
    pub frames: &'static [&'static str],
    /// The same, for the frames that fill a store of gradients.
    pub backward: &'static [&'static str],
    pub number: &'static str,
    pub detach: &'static str,
    pub to_host: &'static str,
}

/// The first that is on the stack counts, since tch calls libtorch.
pub static SPELLINGS: [Spelling; 4] = [
    Spelling {
        frames: &["burn_tensor::", "/burn-tensor-"],
        backward: &[],
        number: ".into_scalar::<f32>()",
        detach: ".detach()",
        to_host: ".into_data()",
    },
    Spelling {
        frames: &["candle_core::", "/candle-core"],
        backward: &["candle_core::backprop::", "/src/backprop.rs"],
        number: ".to_scalar::<f32>()?",
        detach: ".detach()",
        to_host: ".detach().to_device(&Device::Cpu)?",
    },
    Spelling {
        frames: &["tch::wrappers::", "/tch-"],
        backward: &[],
        number: ".double_value(&[])",
        detach: ".detach()",
        to_host: ".detach().to(Device::Cpu)",
    },
    Spelling {
        frames: &["at::_ops::"],
        backward: &[],
        number: ".item<float>()",
        detach: ".detach()",
        to_host: ".detach().cpu()",
    },
];

/// The beginning of the names of PyTorch's operators in native frames, and how Python calls those that join tensors.
pub const OPERATOR: &str = "at::_ops::";
pub const JOINING_CALLS: &[&str] = &["torch.cat(", "torch.concat(", "torch.concatenate("];

/// Those of the frames that join tensors.
pub const JOINING: &[&str] = &["::tensor_cat::", "/src/tensor_cat.rs", "at::_ops::cat::"];
