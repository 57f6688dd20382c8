//! What to do about a finding, as data.

pub mod native;
mod words;

pub use words::Advice;

use super::libraries::Library;
use vramtrace_capture::Role;

#[derive(Debug, PartialEq)]
pub enum Remedy {
    /// The library's own switch. `owner` is its object, as the user would name it.
    Library {
        library: &'static Library,
        is_leak: bool,
        owner: String,
    },
    /// Store something lighter. `bound` is the other way.
    Convert {
        place: Place,
        container: String,
        changes: Vec<Change>,
        conversion: Conversion,
        cause: Cause,
        bound: Option<Bound>,
    },
    Bound {
        at: Option<Insertion>,
        container: String,
        bound: Bound,
        /// The part of each entry that has the memory, if other code goes through the whole container.
        read_later: Option<String>,
        cause: Cause,
    },
    /// Keep only the end of a tensor that each step makes longer.
    Window {
        place: Place,
        container: String,
        change: Change,
    },
    /// Cut state from its graph. State that a call carries is cut before its next use, so that it still trains.
    DetachState {
        at: Insertion,
        targets: Vec<String>,
        shape: Shape,
    },
    /// Cut a linked list behind its newest entries. `link` is the attribute that leads to the one before.
    CutChain {
        at: Insertion,
        head: String,
        link: String,
    },
    /// These two have no statement to go by.
    Detach {
        container: String,
    },
    LetGo {
        container: String,
        cause: Cause,
        may_move: bool,
    },
    FreshDefault {
        argument: String,
    },
    MakeLayersOnce {
        model: String,
    },
    ReuseBuffer {
        model: String,
    },
    /// `previous` is each wrapper's variable for the function that it replaced.
    WrapOnce {
        function: String,
        previous: String,
    },
    LetCallsReturn {
        function: String,
    },
    /// A library's container that the table does not know.
    Foreign {
        container: String,
    },
    Unheld(Unheld),
    /// For a leak of device memory in a Rust or C++ program.
    Native(native::NativeRemedy),
    BreakNativeCycle,
    /// `link` is one reference in the cycle.
    Collect {
        at: Option<Insertion>,
        link: Option<String>,
    },
    /// A nested function that calls itself.
    UnbindFunction {
        name: String,
    },
    FreeBeforeExit,
    /// These are for memory that no live block is in.
    OneStream,
    OneGraphPool,
    ShareArrays,
    AllocateEarly {
        is_torch: bool,
    },
    ReleasePages {
        switch: &'static str,
        is_python: bool,
    },
    /// These are for what was gathered on purpose.
    Offload {
        place: Place,
        changes: Vec<Change>,
    },
    UseInParts,
    LowerBound,
    Shorten,
    /// The rest are for memory that does not grow.
    Release {
        name: String,
    },
    Shrink(Role),
    DropGraph {
        name: String,
    },
    LoadOnHost {
        name: String,
    },
    Level {
        name: Option<String>,
    },
    TooShort,
}

/// A statement of the user's.
#[derive(Debug, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

/// Where a new line goes.
#[derive(Debug, PartialEq)]
pub struct Insertion {
    pub place: Place,
    pub side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Before,
    After,
    /// At the end of the lambda on that line.
    InLambda,
}

/// What a variable has: a tensor, or a collection of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Tensor,
    /// A tensor that must stay the same object.
    InPlace,
    /// A tensor that the program takes gradients with respect to.
    Leaf,
    Tuple,
    List,
    Dict,
}

impl Shape {
    pub fn of_class(class: &str) -> Option<Self> {
        match class {
            "tuple" => Some(Self::Tuple),
            "list" => Some(Self::List),
            "dict" | "OrderedDict" => Some(Self::Dict),
            _ => None,
        }
    }

    /// Python for a collection like `value`, with `each` in place of each entry `v`.
    pub fn mapped(self, value: &str, each: &str) -> String {
        match self {
            Self::Dict => format!("{{k: {each} for k, v in {value}.items()}}"),
            Self::List => format!("[{each} for v in {value}]"),
            _ => format!("tuple({each} for v in {value})"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub old: String,
    pub new: String,
}

/// What a stored value becomes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conversion {
    Number,
    Detached {
        is_scalar: bool,
    },
    HostScalar,
    Host,
    /// To the host with any graph, since the statement may also store what the program trains on.
    Moved,
    /// A view, with a block of its own.
    Cloned,
    /// A copy of a model on the host, which later code may take back.
    Model,
    /// An exception with no traceback, or its text.
    Error,
}

impl Conversion {
    /// The calls that do it to a tensor.
    pub fn methods(self) -> &'static str {
        match self {
            Self::Number => ".item()",
            Self::Detached { .. } => ".detach()",
            Self::Moved | Self::Model => ".cpu()",
            Self::Cloned => ".detach().clone()",
            Self::HostScalar | Self::Host | Self::Error => ".detach().cpu()",
        }
    }
}

/// A collection that is to keep only its latest entries, as the user writes it.
#[derive(Debug, PartialEq)]
pub enum Bound {
    List(String),
    Dict(String),
    Deque(String),
    Set(String),
}

/// What a container's entries keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Tensors,
    Graphs,
    Views,
    Slices,
    TensorKeys,
    Models,
    Frames,
    Generators,
    Methods,
    Closures,
}

/// Why no Python holder can be named.
#[derive(Debug, PartialEq)]
pub enum Unheld {
    InSnapshot,
    Extension,
    Native,
    Unseen,
    PythonHeap,
    /// The rest are for programs with no Python.
    RustHeap,
    Heap,
}

impl Remedy {
    /// Whether it says exactly what to change.
    pub fn is_definite(&self) -> bool {
        matches!(
            self,
            Self::Library { .. }
                | Self::Convert { .. }
                | Self::Bound { at: Some(_), .. }
                | Self::Window { .. }
                | Self::DetachState { .. }
                | Self::CutChain { .. }
                | Self::Offload { .. }
                | Self::Release { .. }
                | Self::LoadOnHost { .. }
        )
    }

    /// Whether following this one leaves nothing for `other` to do. One statement may fill several containers.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Convert { place, changes, .. }, Self::Convert { place: same, changes: theirs, .. }) => {
                place == same && theirs.iter().all(|it| changes.iter().any(|own| own.old == it.old))
            }
            (Self::Bound { at, bound, .. }, Self::Bound { at: same, bound: theirs, .. }) => {
                at == same && bound == theirs
            }
            (Self::Window { place, .. }, Self::Window { place: same, .. }) => place == same,
            (Self::Library { library, .. }, Self::Library { library: same, .. }) => library == same,
            _ => self == other,
        }
    }
}
