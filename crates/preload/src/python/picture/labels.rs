//! The labels of a picture's references, and what each costs a path.

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_capture::Step;
use vramtrace_holders::{Label, LabelId, Member};

use super::classes::Classes;
use super::literals;
use super::object::{LONGEST_NAME, Object};

const LONGEST_SHOWN: usize = 60;

/// Labels that need no name. Each one's number is its id.
#[derive(Clone, Copy)]
pub enum Plain {
    Same,
    Detour,
    Item,
    AnyKey,
    Class,
    GradFn,
    CacheEntry,
    /// The rest are references that the cycle collector cannot see.
    Inner,
    Base,
    ArrayBase,
    ArrayItem,
    Gradient,
    Graph,
    Saved,
    Packed,
    FunctionContext,
    NodeHook,
}

/// How a string of the program's is used as a name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    Key,
    Attribute,
    /// Of a class, where it is always code.
    ClassAttribute,
    Member(Member),
    ContextVariable,
}

pub struct Labels {
    labels: Vec<Label>,
    known: FxHashMap<Label, LabelId>,
    /// By the string, its use, and the class that has it.
    named: FxHashMap<(Object, Use, usize), LabelId>,
    /// Labels whose string may be shown only if it proves to be written in the program.
    unproven: Vec<(LabelId, Object, Use)>,
    /// The fingerprints of the names of models' submodules, parameters and buffers.
    member_names: FxHashSet<u64>,
}

impl Labels {
    pub fn new() -> Self {
        let attribute = |name: &str| Some(Step::Attribute(name.into()));
        let plain = [
            (None, 0),
            (None, 2),
            (Some(Step::Item), 2),
            (Some(Step::AnyKey), 3),
            (attribute("__class__"), 6),
            (attribute("grad_fn"), 20),
            (Some(Step::CacheEntry), 2),
            (None, 0),
            (None, 1),
            (attribute("base"), 1),
            (Some(Step::Item), 2),
            (Some(Step::Gradient), 2),
            (Some(Step::Graph), 6),
            (Some(Step::Saved), 1),
            (Some(Step::Packed), 1),
            (Some(Step::FunctionContext), 1),
            (Some(Step::NodeHook), 4),
        ];
        let label = |(at, (step, cost))| Label {
            step,
            cost,
            is_hidden: at >= Plain::Inner as usize,
            ..Label::default()
        };
        let labels = plain.into_iter().enumerate().map(label).collect();
        Self {
            labels,
            known: FxHashMap::default(),
            named: FxHashMap::default(),
            unproven: Vec::new(),
            member_names: FxHashSet::default(),
        }
    }

    /// For a step whose names are code. `owner` is the class or the code object that they are from.
    pub fn of(&mut self, step: Step, owner: usize) -> LabelId {
        *self.known.entry(label(step, owner)).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() as LabelId - 1
        })
    }

    /// For a step that a string of the program's names.
    pub fn named(&mut self, name: Object, usage: Use, class: usize) -> LabelId {
        *self.named.entry((name, usage, class)).or_insert_with(|| {
            let id = self.labels.len() as LabelId;
            let is_name = name.is_string() && name.len() <= LONGEST_NAME;
            self.labels.push(match usage {
                Use::Member(member) => {
                    let is_position = !is_name || name.text().bytes().all(|byte| byte.is_ascii_digit());
                    let step = if is_position { Step::Item } else { Step::Attribute(shortened(name.text())) };
                    // A model's submodules are all as near as it is, so the path begins at the outermost model.
                    Label {
                        member: Some(member),
                        cost: u8::from(member != Member::Submodule),
                        ..label(step, class)
                    }
                }
                Use::ClassAttribute if is_name => label(shown(name, usage), class),
                _ => {
                    self.unproven.extend(is_name.then_some((id, name, usage)));
                    label(hidden(usage), class)
                }
            });
            id
        })
    }

    pub fn note_member(&mut self, name: Object) {
        self.member_names.insert(literals::fingerprint(name.characters().take(LONGEST_NAME)));
    }

    /// Gives their names to the steps that may show them.
    pub fn finish(mut self, classes: &mut Classes, codes: FxHashSet<Object>) -> Vec<Label> {
        let is_members = |name: Object| {
            let text: Vec<u32> = name.characters().collect();
            let mut parts = text.split(|&point| point == u32::from(b'.'));
            parts.all(|part| self.member_names.contains(&literals::fingerprint(part.iter().copied())))
        };
        let others: Vec<_> =
            self.unproven.iter().map(|&(_, name, _)| name).filter(|&name| !is_members(name)).collect();
        let written = literals::written(classes, &others, codes);
        for &(id, name, usage) in &self.unproven {
            if written.contains(&name) || is_members(name) {
                self.labels[id as usize] = label(shown(name, usage), self.labels[id as usize].owner);
            }
        }
        self.labels
    }
}

fn label(step: Step, owner: usize) -> Label {
    let cost = match &step {
        Step::Attribute(name) if name.starts_with('_') => 3,
        Step::Closure(_) | Step::AnyAttribute => 3,
        Step::Default(_) => 4,
        Step::Inside(_) => 6,
        _ => 2,
    };
    Label { step: Some(step), cost, owner, ..Label::default() }
}

fn shown(name: Object, usage: Use) -> Step {
    match usage {
        Use::Key => Step::Key(shortened(literal(name))),
        Use::ContextVariable => Step::ContextVariable(shortened(name.text())),
        _ => Step::Attribute(shortened(name.text())),
    }
}

fn hidden(usage: Use) -> Step {
    match usage {
        Use::Key => Step::Item,
        Use::ContextVariable => Step::ContextVariable("*".into()),
        _ => Step::AnyAttribute,
    }
}

pub fn shortened(name: String) -> String {
    if name.chars().count() <= LONGEST_SHOWN {
        name
    } else {
        name.chars().take(LONGEST_SHOWN - 3).chain("...".chars()).collect()
    }
}

/// As `repr` writes a string.
fn literal(string: Object) -> String {
    let has = |quote: char| string.characters().any(|point| point == u32::from(quote));
    let quote = if has('\'') && !has('"') { '"' } else { '\'' };
    let escaped = string.characters().map(|point| match char::from_u32(point) {
        Some(c) if c == quote || c == '\\' => format!("\\{c}"),
        Some(c @ ('\n' | '\r' | '\t')) => c.escape_default().to_string(),
        Some(c) if c.is_control() => format!("\\x{point:02x}"),
        Some(c) => c.into(),
        None => format!("\\u{point:04x}"),
    });
    format!("{quote}{}{quote}", escaped.collect::<String>())
}
