//! Where blocks come from: frames, chains of frames, and origins.

use std::collections::HashSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Kind, Space};

/// A stored list of frames, all native or all Python. Equal lists have equal ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChainId(pub u32);

impl ChainId {
    /// No frames: the thread has none of this kind, or the store is full.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

/// An executable or a shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// In hexadecimal; empty if the file has none. Symbols are not taken from a file with another.
    pub build_id: String,
    pub is_executable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FrameId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OriginId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OwnerId(pub u32);

impl OriginId {
    pub const NONE: Self = Self(0);
}

impl OwnerId {
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    Native {
        module: ModuleId,
        offset: u64,
    },
    Python {
        instruction: u32,
    },
    /// A native frame known only by name, as in a PyTorch snapshot.
    Named,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub place: Place,
    /// Innermost inlined call first. A Python frame has one; a native frame has none until it is resolved.
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The text of that line, trimmed. It is filled in when the capture is resolved.
    pub source: Option<String>,
    /// The lines of the loop statements around this line within its function, outermost first. Where `flow` is
    /// `None` they come from the source text.
    pub loops: Vec<u32>,
    #[serde(default)]
    pub flow: Option<Flow>,
}

/// Where a Python call is in its code object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Flow {
    pub place: u32,
    /// The later instructions that cannot run in the same pass as this call, such as the `else` of its `if`.
    pub skips: Vec<Range<u32>>,
}

/// The last part of a recorded path. A snapshot's may be from Windows.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// Innermost first.
    pub frames: Vec<FrameId>,
    /// Outer frames were left out.
    pub cut: bool,
}

/// The autograd node that was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Backward {
    /// Its name (`AddmmBackward0`), in `Capture::owners`.
    pub operator: OwnerId,
    /// The Python frames that made the node, if known.
    pub forward: ChainId,
    /// The Python frames that called `backward()`, if known.
    pub caller: ChainId,
}

/// A whole stack with the memory it asked for and the owner it named. History is kept by origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub space: Space,
    /// Under Python it ends at the innermost interpreter frame, so `python` carries on from it.
    pub native: ChainId,
    pub python: ChainId,
    pub backward: Option<Backward>,
    pub owner: OwnerId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub allocations: u64,
    /// The events of the first and the last allocation.
    pub first: u64,
    pub last: u64,
}

/// The origins of PyTorch's pages in which it never reported a tensor, as when its cache is switched off. Each such
/// page is one tensor's own.
pub fn unreported_pages(origins: &[Origin]) -> Vec<OriginId> {
    let call = |origin: &Origin| (origin.python, origin.backward);
    let tensors = origins.iter().filter(|origin| origin.space.kind == Kind::Tensor);
    let reported: HashSet<_> = tensors.map(call).collect();
    let is_unreported = |origin: &Origin| {
        origin.space.kind == Kind::FrameworkPages
            && call(origin) != (ChainId::NONE, None)
            && !reported.contains(&call(origin))
    };
    (0..).zip(origins).filter(|(_, origin)| is_unreported(origin)).map(|(id, _)| OriginId(id)).collect()
}
