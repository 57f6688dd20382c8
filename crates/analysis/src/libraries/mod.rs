//! Tells which library some memory is, by the native frames that allocated it or by its holder.

pub mod frames;
pub mod spellings;
mod table;

use std::cell::OnceCell;
use std::ops::Range;

use super::remedies::Remedy;
use super::standing::module_of;
use super::{Finding, Verdict, naming, paths};
pub use table::{LIBRARIES, PINNED_CACHE};
use vramtrace_capture::{
    Capture, Frame, FrameId, Holder, Holding, Kind, OriginId, Process, Root, Step, file_name,
};

#[derive(Debug, PartialEq, Eq)]
pub struct Library {
    /// Stands as the finding's holder, where no path leads to the memory.
    pub name: &'static str,
    /// `{}` stands for the library's object, as the user would name it.
    pub advice: &'static str,
    /// What to do if it is a leak. `None` if that is the same, or if it has a capacity.
    pub if_growing: Option<&'static str>,
    sign: Sign,
}

/// A library's property that returns an object of the user's.
struct Property {
    /// The ends of the attributes that lead to the same object.
    private: &'static [&'static str],
    /// That object's base class, if those attributes may also lead to another kind.
    class: Option<&'static str>,
    name: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
enum Sign {
    /// Device or pinned memory that these frames allocate. The innermost frame that matches counts.
    Device(Frames),
    /// The same, but only where no Python object leads to it: the frames also make tensors that the program keeps.
    Cache(Frames),
    /// Host heap that these frames allocate.
    Heap(Frames),
    /// The analysis tells by other means.
    Elsewhere,
    /// Tensors whose holder has all of these clues.
    Holder(&'static [Clue]),
}

#[derive(Debug, PartialEq, Eq)]
struct Frames {
    /// Parts of function names; for the heap, their beginnings.
    functions: &'static [&'static str],
    /// Beginnings of file names.
    modules: &'static [&'static str],
}

/// Those about steps look no further than into the container: what lies in its entries is not what grows.
#[derive(Debug, PartialEq, Eq)]
enum Clue {
    Grows,
    Garbage,
    NativeCycle,
    AtExit,
    /// A global of the main script.
    Global(&'static str),
    /// The frames of an exception that the interpreter or a library has kept.
    LastException,
    /// One of these attributes. What comes before it is the library's object.
    Attribute(&'static [&'static str]),
    /// The same, and it is the container itself, not something that leads to one in an entry.
    Container(&'static [&'static str]),
    /// A reference with no name, from an object of one of these classes.
    Inside(&'static [&'static str]),
    Passes(Step),
    /// The container is an attribute of an instance of this `package.Class`, or `Class`.
    Owner(&'static str),
    /// The allocating stack has a Python file with this in its path.
    Through(&'static str),
    /// The container was filled first, and its entries were then given the memory.
    MovedInPlace,
}

impl Frames {
    fn have(&self, capture: &Capture, frame: &Frame, fits: impl Fn(&str, &str) -> bool) -> bool {
        let module = module_name(capture, frame);
        self.modules.iter().any(|name| module.starts_with(name))
            || frame.calls.iter().any(|call| self.functions.iter().any(|name| fits(&call.function, name)))
    }
}

/// The file name of a frame's executable or shared library; empty if it has none.
pub fn module_name<'a>(capture: &'a Capture, frame: &Frame) -> &'a str {
    module_of(capture, frame).map_or("", |module| file_name(&module.path))
}

/// The cache of PyTorch's that made an origin's blocks.
pub fn cache_of(capture: &Capture, id: OriginId) -> Option<&'static Library> {
    capture.frames_of(capture.origin(id).native).find_map(|frame| {
        LIBRARIES.iter().find(|library| {
            matches!(&library.sign, Sign::Cache(frames) if frames.have(capture, frame, |name, part| name.contains(part)))
        })
    })
}

/// Whether the PyTorch operator that made an origin's blocks joins tensors. `None` if its stack does not show which
/// operator that was.
pub fn joins(capture: &Capture, id: OriginId) -> Option<bool> {
    let calls = |chain| capture.frames_of(chain).flat_map(|frame| &frame.calls);
    let origin = capture.origin(id);
    let operators = || calls(origin.native).filter(|call| call.function.starts_with(spellings::OPERATOR));
    let has = |text: &str, parts: &[&str]| parts.iter().any(|part| text.contains(part));
    if operators().next().is_some() {
        return Some(operators().any(|call| has(&call.function, spellings::JOINING)));
    }
    Some(has(calls(origin.python).next()?.source.as_deref()?, spellings::JOINING_CALLS))
}

/// Where a holder reaches a model through a library's private attributes, puts that library's property in their place.
pub fn use_public_names(holding: &mut Holding) {
    holding.rivals.iter_mut().for_each(use_public_names);
    if let Some(path) = &mut holding.parameter {
        use_property(path, |_, _| true);
    }
    let Some(path) = &mut holding.holder else { return };
    let leads_there = |class: &str, rest: &[Step]| {
        rest.iter().any(|step| matches!(step, Step::Parameters | Step::Buffers))
            || holding.owner.iter().any(|owner| owner.ends_with(class))
    };
    if let Some(Range { start, end }) = use_property(path, leads_there) {
        let known = holding.classes.len();
        holding.classes.drain((start + 1).min(known)..end.min(known));
        let shortened =
            |steps: u32| if steps as usize >= end { steps - (end - start - 1) as u32 } else { steps };
        holding.container = holding.container.map(shortened);
    }
}

/// Returns the steps that one property has replaced. `leads_there` is given its class, and the rest of the path.
fn use_property(path: &mut Holder, leads_there: impl Fn(&str, &[Step]) -> bool) -> Option<Range<usize>> {
    let fits = |(step, end): (&Step, &&str)| matches!(step, Step::Attribute(own) if own.ends_with(end));
    table::PROPERTIES.iter().find_map(|Property { private, class, name }| {
        let at = path.steps.windows(private.len()).position(|steps| steps.iter().zip(*private).all(fits))?;
        let replaced = at..at + private.len();
        class.is_none_or(|class| leads_there(class, &path.steps[replaced.end..])).then(|| {
            path.steps.splice(replaced.clone(), [Step::Attribute((*name).into())]);
            replaced
        })
    })
}

/// How to make a process's `malloc` give its free pages back.
pub fn malloc_switch(process: &Process) -> &'static str {
    let name = process.facts.get("malloc").map_or("", String::as_str);
    let fits = |&&(part, set, _): &&(&str, Option<&str>, _)| {
        name.contains(part) && set.is_none_or(|variable| process.facts.contains_key(variable))
    };
    table::MALLOCS.iter().find(fits).map_or("have this malloc release its free pages", |&(.., switch)| switch)
}

/// Whether most of a finding's memory was read from a checkpoint.
pub fn was_loaded(finding: &Finding) -> bool {
    is_through(finding, frames::LOADER)
}

fn is_through(finding: &Finding, part: &str) -> bool {
    let stack = finding.sites.iter().take(1).flat_map(|site| &site.stack);
    stack.filter_map(|frame| frame.file.as_deref()).any(|file| file.contains(part))
}

/// The index of the library whose heap a frame allocates.
pub fn heap_library(capture: &Capture, frame: &Frame) -> Option<usize> {
    LIBRARIES.iter().position(|library| {
        matches!(&library.sign, Sign::Heap(frames) if frames.have(capture, frame, |name, start| name.starts_with(start)))
    })
}

pub fn is_library_module(file_name: &str) -> bool {
    LIBRARIES.iter().any(|library| {
        matches!(&library.sign, Sign::Device(frames) if frames.modules.iter().any(|name| file_name.starts_with(name)))
    })
}

/// The library's own remedy, for a holder that is inside one. `is_edited` says that a statement of the user's stores the
/// memory and can be changed.
pub fn remedy(holding: &Holding, finding: &Finding, is_edited: bool) -> Option<Remedy> {
    let whole = holding.holder.as_ref()?;
    let grows = finding.verdict != Verdict::Steady;
    let container =
        paths::container(holding).filter(|_| grows).map_or(whole.steps.len(), |it| it.steps.len());
    let path = whole.prefix(container + 1);
    LIBRARIES.iter().find_map(|library| {
        let Sign::Holder(clues) = library.sign else { return None };
        let may_apply = !is_edited || clues.contains(&Clue::MovedInPlace);
        let applies = may_apply && clues.iter().all(|clue| clue.fits(&path, holding, finding));
        applies.then(|| Remedy::Library {
            library,
            is_leak: finding.verdict == Verdict::Leak,
            owner: owner(clues, &path.prefix(container)),
        })
    })
}

/// The path to the library's object.
fn owner(clues: &[Clue], container: &Holder) -> String {
    let last = |is_it: &dyn Fn(&Step) -> bool| container.steps.iter().rposition(is_it);
    let end = clues.iter().find_map(|clue| match clue {
        Clue::Attribute(names) | Clue::Container(names) => {
            last(&|step| names.iter().any(|name| step.is_attribute(name)))
        }
        _ => None,
    });
    let has_owner = clues.iter().any(|clue| matches!(clue, Clue::Owner(_)));
    let end = end.or_else(|| last(&|step| has_owner && matches!(step, Step::Attribute(_))));
    paths::in_its_scope(&container.prefix(end.unwrap_or(container.steps.len())))
}

impl Clue {
    fn fits(&self, path: &Holder, holding: &Holding, finding: &Finding) -> bool {
        let mut steps = path.all_steps();
        match self {
            Self::Grows => !matches!(finding.verdict, Verdict::Steady | Verdict::Garbage),
            Self::Garbage => path.is_garbage(),
            Self::NativeCycle => matches!(path.root, Root::NativeCycle { .. }),
            Self::AtExit => path.root == Root::AtExit,
            Self::Global(word) => matches!(&path.root, Root::Global { module: None, name } if name == word),
            Self::LastException => {
                let is_kept = matches!(&path.root, Root::Global { module: Some(module), .. } if module == "sys")
                    || holding.is_foreign
                        && finding.verdict == Verdict::Steady
                        && path.steps.iter().any(|step| {
                            step.is_attribute("error_in_exec") || step.is_attribute("InteractiveTB")
                        });
                is_kept && steps.any(|step| matches!(step, Step::Frame { .. }))
            }
            Self::Attribute(names) => {
                let is_root = matches!(&path.root, Root::Global { module: Some(_), name } if names.contains(&name.as_str()));
                is_root || steps.any(|step| names.iter().any(|name| step.is_attribute(name)))
            }
            Self::Container(names) => {
                let last = path.steps.iter().rfind(|step| matches!(step, Step::Attribute(_)));
                last.is_some_and(|step| names.iter().any(|name| step.is_attribute(name)))
            }
            Self::Inside(names) => {
                steps.any(|step| matches!(step, Step::Inside(class) if names.contains(&class.as_str())))
            }
            Self::Passes(step) => path.passes(step),
            Self::Owner(class) => {
                let is_it =
                    |own: &String| own == class || own.split_once('.').is_some_and(|(_, own)| own == *class);
                !path.is_garbage() && holding.owner.iter().any(is_it)
            }
            Self::Through(part) => is_through(finding, part),
            Self::MovedInPlace => {
                let follows = |store| match naming::distance(store, finding) {
                    Some((is_before, _)) => !is_before,
                    None => store.source.starts_with("self."),
                };
                Self::Grows.fits(path, holding, finding) && !holding.stores.iter().any(follows)
            }
        }
    }
}

pub struct Libraries<'a> {
    capture: &'a Capture,
    /// By frame: the first library that it matches.
    matches: Vec<OnceCell<Option<&'static Library>>>,
}

impl<'a> Libraries<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        Self { capture, matches: vec![OnceCell::new(); capture.frames.len()] }
    }

    /// For device and pinned memory. The host's own libraries are for `host` to name.
    pub fn of(&self, id: OriginId) -> Option<&'static Library> {
        let origin = self.capture.origin(id);
        if origin.space.kind.is_host() && origin.space.kind != Kind::Pinned {
            return None;
        }
        let frames = &self.capture.chains[origin.native.0 as usize].frames;
        frames.iter().find_map(|&id| *self.matches[id.0 as usize].get_or_init(|| self.find(id)))
    }

    fn find(&self, id: FrameId) -> Option<&'static Library> {
        let (capture, frame) = (self.capture, self.capture.frame(id));
        LIBRARIES.iter().find(|library| {
            matches!(&library.sign, Sign::Device(frames) if frames.have(capture, frame, |name, part| name.contains(part)))
        })
    }
}
