//! What to do about a finding, as data, and the one place where that becomes words.
//!
//! Code that the user is to type is in backticks. `tests/e2e/test_remedies.py` takes it from the text and applies it.

use std::fmt::{self, Display, Formatter};

use super::libraries::Library;
use super::{Finding, Memory, Verdict};
use vramtrace_capture::Role;

#[derive(Debug, PartialEq)]
pub enum Remedy {
    /// The library's own switch. `owner` is its object, as the user would name it.
    Library { library: &'static Library, is_growing: bool, owner: String },
    /// Store something lighter. `bound` is the other way.
    Convert {
        place: Place,
        container: String,
        changes: Vec<Change>,
        conversion: Conversion,
        cause: Cause,
        bound: Option<Bound>,
    },
    Bound { place: Option<Place>, container: String, bound: Bound, cause: Cause },
    /// Keep only the end of a tensor that each step makes longer.
    Window { place: Place, container: String, change: Change },
    /// Cut carried state from its graph before it is used again. Cutting it as it is stored would stop its training.
    DetachFirst { place: Place, targets: Vec<String>, is_tuple: bool },
    /// These two have no statement to go by.
    Detach { container: String },
    LetGo { container: String, cause: Cause, may_move: bool },
    FreshDefault { argument: String },
    MakeLayersOnce { model: String },
    LetCallsReturn { function: String },
    /// A library's container that the table does not know.
    Foreign { container: String },
    Unheld(Unheld),
    BreakNativeCycle,
    /// `link` is one reference in the cycle.
    Collect { link: Option<String> },
    /// A nested function that calls itself.
    UnbindFunction { name: String },
    FreeBeforeExit,
    /// The rest are for memory that does not grow.
    Shrink(Role),
    DropGraph { name: String },
    LoadOnHost { name: String },
    Level { name: Option<String> },
    TooShort,
}

/// A statement of the user's.
#[derive(Debug, PartialEq)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub last_line: u32,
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
    Detached { is_scalar: bool },
    HostScalar,
    Host,
    /// An exception with no traceback, or its text.
    Error,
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
}

impl Remedy {
    /// Whether it says exactly what to change.
    pub fn is_definite(&self) -> bool {
        matches!(
            self,
            Self::Library { .. }
                | Self::Convert { .. }
                | Self::Bound { place: Some(_), .. }
                | Self::Window { .. }
                | Self::DetachFirst { .. }
        )
    }
}

/// A finding's remedies, all of which it needs.
pub struct Advice<'a> {
    pub remedies: Vec<Remedy>,
    pub finding: &'a Finding,
}

impl Display for Advice<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { remedies, finding } = self;
        for (index, remedy) in remedies.iter().enumerate() {
            write!(out, "{}{remedy}", if index > 0 { ". Also, " } else { "" })?;
        }
        if let [Remedy::Convert { conversion, bound, .. }] = &remedies[..] {
            match (conversion, bound) {
                (Conversion::HostScalar | Conversion::Detached { is_scalar: true }, _) => {
                    out.write_str(". If a number will do, use .item()")?
                }
                (Conversion::Host, Some(bound)) => {
                    write!(out, ". That moves them to host memory; to keep only the last N, {bound}")?
                }
                _ => {}
            }
        }
        let is_graph = |remedy: &Remedy| {
            matches!(remedy, Remedy::Convert { cause: Cause::Graphs, .. } | Remedy::Bound { cause: Cause::Graphs, .. })
                || matches!(remedy, Remedy::Detach { .. } | Remedy::DetachFirst { .. })
        };
        if remedies.iter().any(is_graph) {
            out.write_str(". If you never call backward, run under torch.no_grad()")?;
        }
        if finding.verdict.is_alarm() && !finding.also_held_by.is_empty() {
            out.write_str(". Every holder must let go: cutting one frees nothing")?;
        }
        let is_known = !matches!(remedies.first(), Some(Remedy::Unheld(Unheld::InSnapshot | Unheld::Unseen)));
        match finding.memory {
            _ if finding.verdict != Verdict::Leak || !is_known || finding.holder == finding.what && finding.what.is_some() => Ok(()),
            Memory::Device => out.write_str(". gc.collect() and empty_cache() will not help"),
            Memory::Host => out.write_str(". gc.collect() will not help"),
        }
    }
}

impl Display for Remedy {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Library { library, is_growing, owner } => {
                let text = library.if_growing.filter(|_| *is_growing).unwrap_or(library.advice);
                out.write_str(&text.replace("{}", owner))
            }
            Self::Convert { place, container, changes, conversion, cause, .. } => {
                let changes: Vec<_> = changes.iter().map(Change::to_string).collect();
                write!(out, "at {place}, store {}: ", changes.join(", and "))?;
                match conversion {
                    Conversion::Detached { .. } => write!(out, "{container} links every step's graph"),
                    _ => write!(out, "{container} keeps {cause}"),
                }
            }
            Self::Bound { place, container, bound, cause } => {
                match place {
                    Some(place) if bound.goes_before() => write!(out, "at {place}, ")?,
                    Some(Place { file, last_line, .. }) => write!(out, "at {file}:{last_line}, ")?,
                    None => out.write_str("at the line that stores to it, ")?,
                }
                write!(out, "{bound}, where N is how many entries you need: {container} keeps {cause}")?;
                cause.other_way().map_or(Ok(()), |way| write!(out, ". Or {way}"))
            }
            Self::Window { place, container, change } => write!(
                out,
                "at {place}, store {change}, where N is how much you need: each step joins new data onto all that is \
                 in {container}. If you need it all, keep the parts on the CPU"
            ),
            Self::DetachFirst { place, targets, is_tuple } => {
                let detach = |name: &String| match is_tuple {
                    true => format!("{name} = {name} and tuple(v.detach() for v in {name})"),
                    false => format!("{name} = {name} if {name} is None else {name}.detach()"),
                };
                let (code, names) = (targets.iter().map(detach).collect::<Vec<_>>().join("; "), targets.join(" and "));
                write!(out, "at {place}, add `{code}` before that line: the state in {names} links every step's graph")
            }
            Self::Detach { container } => {
                write!(out, "put .detach() on what you store in {container}: it links every step's graph")
            }
            Self::LetGo { container, cause, may_move } => {
                write!(out, "empty or bound {container}, which keeps {cause}")?;
                match cause.other_way() {
                    Some(way) => write!(out, ". Or {way}"),
                    None if *may_move => out.write_str(". Or store .detach().cpu() of each tensor there"),
                    None => Ok(()),
                }
            }
            Self::FreshDefault { argument } => write!(
                out,
                "the default of {argument} is made once and shared by every call; use None, and make it in the body"
            ),
            Self::MakeLayersOnce { model } => write!(out, "{model} gains layers each step; make them once, in __init__"),
            Self::LetCallsReturn { function } => write!(
                out,
                "ever more calls of {function}() are running, in threads that never end or in recursion; let them return"
            ),
            Self::Foreign { container } => write!(
                out,
                "{container} belongs to a library, and no line of yours stores to it; look for that library's way to \
                 reset or bound it"
            ),
            Self::Unheld(why) => out.write_str(match why {
                Unheld::InSnapshot => {
                    "find what keeps this line's result. A snapshot cannot say; run the program under vramtrace run, \
                     which can"
                }
                Unheld::Extension => "native code, such as an extension, keeps references to these tensors",
                Unheld::Native => {
                    "no Python object leads to it, so native code holds it: an extension, a C++ cycle or a missing free"
                }
                Unheld::Unseen => {
                    "find what keeps this line's result: no walk of the heap saw it. empty_cache() will not help"
                }
            }),
            Self::BreakNativeCycle => {
                out.write_str("break the cycle: set one of its links to None when you are done, or make it a weakref")
            }
            Self::Collect { link } => {
                out.write_str("add `gc.collect()` at the end of each step, which takes time; del and empty_cache() will not help")?;
                match link {
                    Some(link) => write!(out, ". Better, break the cycle: set {link} to None when you are done with it"),
                    None => Ok(()),
                }
            }
            Self::UnbindFunction { name } => write!(
                out,
                "{name}() refers to itself, and so keeps what it has captured; add `{name} = None` after its last \
                 call. gc.collect() frees what has built up; empty_cache() will not help"
            ),
            Self::FreeBeforeExit => out.write_str(
                "free it before the program ends. It did not grow, and the driver takes it back at exit, so it \
                 matters if this code is to run more than once in a process",
            ),
            Self::Shrink(role) => out.write_str(match role {
                Role::Parameter => "needed while the model is in use; a narrower dtype makes it smaller",
                Role::Gradient => "zero_grad() frees them between steps; frozen parameters have none",
                Role::OptimizerState => "freeze parameters, or use an optimizer with less state",
                Role::Buffer | Role::Activation => "needed while the model is in use",
            }),
            Self::DropGraph { name } => {
                write!(out, "{name} keeps one step's graph into the next; del it, or run under torch.no_grad()")
            }
            Self::LoadOnHost { name } => write!(
                out,
                "a loaded checkpoint is still held: load it with `map_location=\"cpu\"`, or add `del {name}` after its \
                 last use"
            ),
            Self::Level { name: Some(name) } => write!(out, "it is not growing; let go of {name} if you are done with it"),
            Self::Level { name: None } => out.write_str("it is not growing"),
            Self::TooShort => out.write_str("the run is too short to tell if it grows"),
        }
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

impl Display for Change {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "`{}` in place of `{}`", self.new, self.old)
    }
}

impl Bound {
    /// The statement may be a `return`, and the entry that it stores must stay.
    fn goes_before(&self) -> bool {
        !matches!(self, Self::List(_))
    }
}

impl Display for Bound {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::List(name) => write!(out, "add `del {name}[:-N]`"),
            Self::Dict(name) => write!(out, "add `if len({name}) >= N: del {name}[next(iter({name}))]`"),
            Self::Deque(name) => write!(out, "add `if len({name}) >= N: {name}.popleft()`"),
            Self::Set(name) => write!(out, "add `if len({name}) >= N: {name}.pop()`"),
        }?;
        out.write_str(if self.goes_before() { " before that line" } else { " after that line" })
    }
}

impl Cause {
    /// A remedy that keeps every entry.
    fn other_way(self) -> Option<&'static str> {
        Some(match self {
            Self::Frames => "store str(error), not the exception",
            Self::Generators => "run them to the end, or close() them",
            Self::Methods => "store what the method returns",
            Self::Closures => "let them capture plain numbers",
            Self::Slices => "store a .copy() of each",
            Self::Models => "save each model to a file, and store its path",
            Self::Tensors | Self::Graphs | Self::Views | Self::TensorKeys => return None,
        })
    }
}

impl Display for Cause {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Tensors => "every step's tensors",
            Self::Graphs => "every step's whole graph",
            Self::Views => "views, each with all of the tensor that it was cut from, and a .clone() would still pile up",
            Self::Slices => "slices, each with its whole array",
            Self::TensorKeys => "tensors as keys, which hash by identity, so each one is a new key",
            Self::Models => "a model from every step",
            Self::Frames => "exceptions, whose tracebacks keep every frame's tensors",
            Self::Generators => "unfinished generators, with their locals",
            Self::Methods => "bound methods, each with its whole object",
            Self::Closures => "functions, with the tensors that they capture",
        })
    }
}
