//! Holders: a typed root, and the typed steps that lead from it to the memory.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// The path to some memory. `Display` writes it as the user would type it, and nothing reads that text back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder {
    pub root: Root,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Root {
    /// `module` is `None` for the main script.
    Global { module: Option<String>, name: String },
    /// A variable of a function that is running, or that an exception is leaving.
    Local { function: String, name: String },
    /// A value on the stack of a function, or of a module's code, that has no name yet.
    Unnamed { function: Option<String>, class: String },
    /// The callbacks that `atexit` has registered.
    AtExit,
    /// The handler of the signal with this number.
    Signal(u32),
    /// The context variables of a thread.
    Context,
    /// An object that only native code refers to.
    Native { class: String },
    /// An unreachable cycle that waits for the collector. `start` names the member at which `cycle` begins.
    Garbage { start: String, cycle: Vec<Step> },
    /// An unreachable cycle that the collector cannot see. `start` is `None` for a tensor.
    NativeCycle { start: Option<String>, cycle: Vec<Step> },
    /// A value in a native frame that the debug information does not name, with the file and line that store to it, or
    /// else that first use it.
    Slot { function: Option<String>, used_at: Option<(String, u32)> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Step {
    Attribute(String),
    /// An attribute whose name is the program's data, and so is not shown.
    AnyAttribute,
    /// Any entry of a collection.
    Item,
    /// A dictionary's entry, with its key as a Python literal.
    Key(String),
    Index(u32),
    /// Any key of a dictionary.
    AnyKey,
    /// Any parameter, or any buffer, of a model and its submodules.
    Parameters,
    Buffers,
    Gradient,
    /// A variable that a function has captured.
    Closure(String),
    /// The default value of an argument.
    Default(String),
    /// A variable of a frame that has returned.
    Frame {
        function: String,
        name: String,
    },
    /// A variable of a suspended generator or coroutine.
    Generator {
        function: String,
        name: String,
    },
    /// Any key or result in a `functools` cache.
    CacheEntry,
    ContextVariable(String),
    /// A reference that has no name, from an instance of this class.
    Inside(String),
    /// No reference: it gives the class of the object that the path has reached.
    Instance(String),
    Graph,
    /// A tensor that an autograd node has saved.
    Saved,
    /// What a saved-tensor hook gave a node in place of a tensor.
    Packed,
    /// The `ctx` of a custom autograd Function.
    FunctionContext,
    /// A hook on an autograd node.
    NodeHook,
    /// The tensors on the path show at most half of their block.
    View,
    /// Steps that go round any number of times, as in a linked list. They contain no `Repeat`.
    Repeat(Vec<Step>),
    /// The rest of a path that is too long.
    Elided,
    /// Any entry of a collection whose length was the same at every walk, so that it is not what grows.
    FixedItem,
}

impl Step {
    /// Whether it stands for many references from one object.
    pub fn is_entry(&self) -> bool {
        matches!(
            self,
            Self::Item
                | Self::AnyKey
                | Self::AnyAttribute
                | Self::CacheEntry
                | Self::Inside(_)
                | Self::NodeHook
        )
    }

    pub fn is_attribute(&self, name: &str) -> bool {
        matches!(self, Self::Attribute(own) if own == name)
    }
}

impl Holder {
    pub fn is_garbage(&self) -> bool {
        matches!(self.root, Root::Garbage { .. })
    }

    /// Every step, with those of a cycle at the root and those that repeat.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let cycle = match &self.root {
            Root::Garbage { cycle, .. } | Root::NativeCycle { cycle, .. } => cycle.as_slice(),
            _ => &[],
        };
        cycle.iter().chain(&self.steps).flat_map(|step| match step {
            Step::Repeat(steps) => steps.as_slice(),
            _ => std::slice::from_ref(step),
        })
    }

    pub fn passes(&self, step: &Step) -> bool {
        self.all_steps().any(|own| own == step)
    }

    /// The root and the first `steps` steps.
    pub fn prefix(&self, steps: usize) -> Self {
        Self { root: self.root.clone(), steps: self.steps.iter().take(steps).cloned().collect() }
    }
}

impl Display for Holder {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}{}", self.root, Steps(&self.steps))
    }
}

impl Display for Root {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Global { module: None, name } => write!(out, "{name}"),
            Self::Global { module: Some(module), name } => write!(out, "{module}.{name}"),
            Self::Local { function, name } => write!(out, "{function}(): {name}"),
            Self::Unnamed { function: None, class } => write!(out, "<unnamed {class}>"),
            Self::Unnamed { function: Some(function), class } => {
                write!(out, "{function}(): <unnamed {class}>")
            }
            Self::Slot { function, used_at } => {
                function.iter().try_for_each(|function| write!(out, "{function}(): "))?;
                match used_at {
                    Some((file, line)) => {
                        write!(out, "<the variable used at {}:{line}>", crate::file_name(file))
                    }
                    None => write!(out, "<a value on the stack>"),
                }
            }
            Self::AtExit => write!(out, "<atexit callbacks>"),
            Self::Signal(number) => write!(out, "signal.getsignal({number})"),
            Self::Context => write!(out, "<a thread's context>"),
            Self::Native { class } => write!(out, "native code: <{class}>"),
            Self::Garbage { start, cycle } => {
                let (shown, more) =
                    cycle.strip_suffix(&[Step::Elided]).map_or((&cycle[..], ""), |shown| (shown, " ..."));
                write!(out, "reference cycle ({start}{}{more}): {start}", Steps(shown))
            }
            Self::NativeCycle { start: None, cycle } => {
                let owns = if cycle.first() == Some(&Step::Gradient) { "'s " } else { "" };
                write!(out, "a tensor{owns}{} -> the same tensor (a cycle in C++)", Steps(cycle))
            }
            Self::NativeCycle { start: Some(start), cycle } => {
                write!(out, "{start}{} -> the same object (a cycle in native code)", Steps(cycle))
            }
        }
    }
}

struct Steps<'a>(&'a [Step]);

impl Display for Steps<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            match step {
                Step::Attribute(name) => write!(out, ".{name}"),
                Step::AnyAttribute => write!(out, ".*"),
                Step::Item | Step::FixedItem => write!(out, "[*]"),
                Step::Key(literal) => write!(out, "[{literal}]"),
                Step::Index(index) => write!(out, "[{index}]"),
                Step::AnyKey => write!(out, ".keys()[*]"),
                Step::Parameters => write!(out, ".parameters()"),
                Step::Buffers => write!(out, ".buffers()"),
                Step::Gradient if self.0[..index].last() == Some(&Step::Parameters) => {
                    write!(out, " -> .grad")
                }
                Step::Gradient => write!(out, ".grad"),
                Step::Closure(name) => write!(out, " -> closure: {name}"),
                Step::Default(name) => write!(out, " -> __defaults__: {name}"),
                Step::Frame { function, name } | Step::Generator { function, name } => {
                    write!(out, " -> {function}(): {name}")
                }
                Step::CacheEntry => write!(out, " -> lru_cache[*]"),
                Step::ContextVariable(name) => write!(out, " -> context variable {name}"),
                Step::Inside(class) => write!(out, " -> inside {class}"),
                Step::Instance(class) => write!(out, " -> <{class}>"),
                Step::Graph => write!(out, " -> autograd graph"),
                Step::Saved => write!(out, " -> saved for backward"),
                Step::Packed => write!(out, " -> packed by a saved-tensor hook"),
                Step::FunctionContext => write!(out, " -> ctx"),
                Step::NodeHook => write!(out, " -> hooks"),
                Step::View => write!(out, " -> view of a larger tensor"),
                Step::Repeat(steps) => write!(out, "({})*", Steps(steps)),
                Step::Elided => write!(out, " -> ..."),
            }?;
        }
        Ok(())
    }
}
