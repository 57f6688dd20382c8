//! The one place where a remedy becomes words.
//!
//! Code that the user is to type is in backticks. `tests/e2e/test_remedies.py` takes it from the text and applies it.

use std::fmt::{self, Display, Formatter};

use super::{Bound, Cause, Change, Conversion, Insertion, Place, Remedy, Shape, Side, Unheld};
use crate::{Finding, Memory, Verdict};
use vramtrace_capture::Role;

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
                (Conversion::Model, _) => {
                    out.write_str(". That needs import copy. Call .cuda() on one that you take out to run")?
                }
                (Conversion::Host | Conversion::Moved, Some(bound)) => {
                    let side = if matches!(bound, Bound::List(_)) { "after" } else { "before" };
                    write!(
                        out,
                        ". That moves them to host memory; to keep only the last N, add `{bound}` {side} that line"
                    )?
                }
                _ => {}
            }
        }
        let is_graph = |remedy: &Remedy| {
            matches!(
                remedy,
                Remedy::Convert { cause: Cause::Graphs, .. } | Remedy::Bound { cause: Cause::Graphs, .. }
            ) || matches!(remedy, Remedy::Detach { .. })
                || matches!(remedy, Remedy::DetachState { shape, .. } if *shape != Shape::Leaf)
        };
        if remedies.iter().any(is_graph) {
            out.write_str(". If you never call backward, run under torch.no_grad()")?;
        }
        if (finding.verdict.is_alarm() || finding.is_idle) && !finding.also_held_by.is_empty() {
            out.write_str(". Every holder must let go: cutting one frees nothing")?;
        }
        // Without a holder, nobody knows if the collector would free it.
        let is_held = !matches!(remedies.first(), Some(Remedy::Unheld(why)) if !matches!(why, Unheld::Extension | Unheld::Native));
        let is_workspace = finding.what.is_some() && finding.holder == finding.what;
        let is_native = matches!(remedies.first(), Some(Remedy::Native(_)));
        match finding.memory {
            _ if finding.verdict != Verdict::Leak || !is_held || is_workspace || is_native => Ok(()),
            Memory::Device => out.write_str(". gc.collect() and empty_cache() will not help"),
            Memory::Host => out.write_str(". gc.collect() will not help"),
        }
    }
}

impl Display for Remedy {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Library { library, is_leak, owner } => {
                let text = library.if_growing.filter(|_| *is_leak).unwrap_or(library.advice);
                out.write_str(&text.replace("{}", owner))
            }
            Self::Convert { place, container, changes, conversion, cause, .. } => {
                write!(out, "at {place}, store {}: ", listed(changes))?;
                match conversion {
                    Conversion::Cloned => write!(out, "{container} keeps views, each with all of the tensor that it was cut from"),
                    _ => write!(out, "{container} keeps {cause}"),
                }
            }
            Self::Bound { at, container, bound, cause, read_later } => {
                write!(out, "{}, where N is how many entries you need: {container} keeps {cause}", added(at.as_ref(), bound))?;
                if let Some(part) = read_later {
                    write!(out, ". Other code reads {container} and will see only those; if it needs every entry, store them without {part}")?;
                }
                cause.other_way().map_or(Ok(()), |way| write!(out, ". Or {way}"))
            }
            Self::Window { place, container, change } => write!(
                out,
                "at {place}, store {change}, where N is how much you need: each step joins new data onto all that is \
                 in {container}. If you need it all, keep the parts on the CPU"
            ),
            Self::DetachState { at, targets, shape } => {
                let detach = |name: &String| match shape {
                    Shape::Leaf => format!("{name} = {name}.detach().requires_grad_()"),
                    Shape::InPlace => format!("{name}.detach_()"),
                    Shape::Tensor => format!("{name} = {name}.detach() if hasattr({name}, \"detach\") else {name}"),
                    _ => format!("{name} = {name} and {}", shape.mapped(name, "v.detach() if hasattr(v, \"detach\") else v")),
                };
                let code = targets.iter().map(detach).collect::<Vec<_>>().join("; ");
                write!(out, "{}: the state in {} links every step's graph", added(Some(at), &code), targets.join(" and "))
            }
            Self::CutChain { at, head, link } => {
                let code = format!("if {head}.{link} is not None: {head}.{link}.{link} = None");
                write!(out, "{}: each entry's {link} keeps all the earlier ones", added(Some(at), &code))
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
            Self::ReuseBuffer { model } => write!(
                out,
                "{model} gains a buffer under a new name each step; use one name and replace it, or do not register it"
            ),
            Self::WrapOnce { function, previous } => write!(
                out,
                "{function} is wrapped again and again, and each wrapper keeps the one before; save the original \
                 function once, and let {previous} be that"
            ),
            Self::LetCallsReturn { function } => write!(
                out,
                "ever more calls of {function}() are running, in threads that never end or in recursion; let them return"
            ),
            Self::Foreign { container } => write!(
                out,
                "{container} belongs to a library; look for that library's way to \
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
                Unheld::PythonHeap => {
                    "look for a list, dict or cache that keeps this line's result; if there is none, the native code \
                     that it calls is leaking. gc.collect() will not help"
                }
                Unheld::RustHeap => "look for a collection that only grows, an Rc cycle, mem::forget or Box::leak",
                Unheld::Heap => "free each step's block, or bound the container that keeps it",
            }),
            Self::Native(remedy) => remedy.fmt(out),
            Self::BreakNativeCycle => {
                out.write_str("break the cycle: set one of its links to None when you are done, or make it a weakref")
            }
            Self::Collect { at, link } => {
                let collect = added(at.as_ref(), &"gc.collect()");
                write!(out, "{collect}, and import gc. It takes time, but del and empty_cache() will not help")?;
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
            Self::OneStream => out.write_str(
                "PyTorch keeps freed memory for the stream that allocated it; make one stream and reuse it, in place \
                 of a new stream for each call",
            ),
            Self::OneGraphPool => out.write_str(
                "each CUDA graph has a pool of its own; capture once and replay, pass one pool= to all graphs, or \
                 delete the old graphs and call empty_cache()",
            ),
            Self::ShareArrays => out.write_str(
                "reading a Python object writes its reference count, so a forked worker copies each page that it \
                 reads; keep the data set in NumPy arrays, tensors or Arrow tables, and not in lists or dictionaries",
            ),
            Self::AllocateEarly { is_torch: true } => out.write_str(
                "these long-lived blocks sit in larger segments and pin the rest; allocate them before the \
                 temporaries, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. empty_cache() will not help",
            ),
            Self::AllocateEarly { is_torch: false } => out.write_str(
                "these long-lived blocks sit among freed ones and pin their pages; allocate them before the \
                 temporaries. Trimming the pool will not help",
            ),
            Self::ReleasePages { switch, is_python } => write!(
                out,
                "small blocks that outlive each step lie between large ones that were freed; stop keeping them, or \
                 {switch}{}",
                if *is_python { ". gc.collect() will not help" } else { "" }
            ),
            Self::Offload { place, changes } => write!(
                out,
                "at {place}, store {} to gather it in host memory. Code that then mixes it with tensors on the \
                 device must move it back",
                listed(changes)
            ),
            Self::UseInParts => out.write_str("it is no leak; to lower the peak, gather and use it in smaller parts"),
            Self::LowerBound => out.write_str("it is no leak; a lower bound makes it smaller"),
            Self::Shorten => out.write_str("it is no leak; shorter sequences or a smaller batch make it smaller"),
            Self::Release { name } => write!(out, "add `{name} = None` after its last use, or keep it on the CPU until it is needed"),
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

fn listed(changes: &[Change]) -> String {
    changes.iter().map(Change::to_string).collect::<Vec<_>>().join(", and ")
}

fn added(at: Option<&Insertion>, code: &impl Display) -> String {
    match at {
        Some(Insertion { place, side: Side::Before }) => format!("at {place}, add `{code}` before that line"),
        Some(Insertion { place, side: Side::After }) => format!("at {place}, add `{code}` after that line"),
        Some(Insertion { place, side: Side::InLambda }) => {
            format!("write the lambda at {place} as a def, and end it with `{code}`")
        }
        None => format!("add `{code}` at the end of each step"),
    }
}

impl Display for Bound {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::List(name) => write!(out, "del {name}[:-N]"),
            Self::Dict(name) => write!(out, "while len({name}) > N: del {name}[next(iter({name}))]"),
            Self::Deque(name) => write!(out, "while len({name}) > N: {name}.popleft()"),
            Self::Set(name) => write!(out, "while len({name}) > N: {name}.pop()"),
        }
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
            Self::Views => {
                "views, each with all of the tensor that it was cut from, and a .clone() would still pile up"
            }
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
