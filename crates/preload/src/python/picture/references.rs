//! Names the references of instances, functions, frames and the interpreter's other objects.
//!
//! The cycle collector says what an object refers to. Private layouts only supply the names, so a wrong one leaves a
//! reference unnamed.

use vramtrace::ledger::capture::Step;
use vramtrace_holders::LabelId;

use super::arrays::Array;
use super::classes::{self, Kind};
use super::describe::Describer;
use super::frames::Frame;
use super::heap::{ABSORBED, Heap};
use super::labels::{Plain, Use, shortened};
use super::object::{Object, api};
use crate::memory::WORD;

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
/// CPython shares no more keys than this between the instances of a class.
const MOST_SHARED_KEYS: usize = 32;
/// A container that several objects have is described as a part of each only if it is no longer than this.
const MOST_SHARED_ENTRIES: usize = 256;

/// The object that is being described.
pub struct Subject {
    pub object: Object,
    /// Its referents that lead to a block, in the order of their addresses, and whether each has been dealt with.
    referents: Vec<(Object, bool)>,
}

impl Subject {
    fn find(&self, address: usize) -> Option<usize> {
        self.referents.binary_search_by_key(&address, |(referent, _)| referent.address()).ok()
    }

    /// The referent at an address, which now counts as dealt with.
    fn take(&mut self, address: usize) -> Option<Object> {
        let at = self.find(address)?;
        self.referents[at].1 = true;
        Some(self.referents[at].0)
    }

    fn is_unnamed(&self, object: Object) -> bool {
        self.find(object.address()).is_some_and(|at| !self.referents[at].1)
    }

    fn unnamed(&self) -> impl Iterator<Item = Object> {
        self.referents.iter().filter(|(_, is_named)| !is_named).map(|&(referent, _)| referent)
    }
}

impl Describer<'_> {
    pub fn python(&mut self, object: Object) {
        let class = self.reader.classes.of(object);
        match class.kind {
            Kind::Dict if class.is_exact => return self.dictionary(object),
            Kind::Tuple if class.is_exact => return self.tuple(object),
            Kind::Tensor | Kind::Storage | Kind::FunctionContext | Kind::Node => {
                self.torch_object(object, class)
            }
            Kind::Array => self.array(object),
            Kind::Text | Kind::ByteArray => {
                self.reader
                    .own_block(object, class.kind)
                    .inspect(|&block| self.picture.link(block, Plain::Inner as LabelId));
            }
            _ => {}
        }
        if class.kind == Kind::Collection && class.is_exact {
            let entries = self.leading_referents(object);
            return self.link_all(entries, Plain::Item);
        }
        let mut subject = self.subject(object);
        if !subject.referents.is_empty() {
            self.attributes(&mut subject, class.kind);
            self.by_kind(&mut subject, class.kind);
        }
        if subject.unnamed().next().is_some() {
            self.the_rest(&mut subject, class.kind);
        }
        self.spare = subject.referents;
    }

    fn subject(&mut self, object: Object) -> Subject {
        let (heap, mut referents) = (&self.heap, std::mem::take(&mut self.spare));
        referents.clear();
        Heap::referents(self.reader, object, |_, it| {
            referents.extend(heap.leading(it.address()).map(|_| (it, false)))
        });
        referents.sort_unstable_by_key(|(referent, _)| referent.address());
        referents.dedup();
        Subject { object, referents }
    }

    /// Fields, the class, and the references that have no name.
    fn the_rest(&mut self, subject: &mut Subject, kind: Kind) {
        let object = subject.object;
        let is_plain = matches!(kind, Kind::Traceback | Kind::Frame | Kind::Generator | Kind::Class);
        for field in self.reader.classes.fields(object).iter().filter(|_| !is_plain) {
            if let Some(value) = field.read(object).filter(|&value| subject.is_unnamed(value)) {
                self.name_referent(subject, value.address(), Step::Attribute(shortened(field.name.clone())));
            }
        }
        if let Some(class) = subject.take(object.class().address()) {
            self.link(class.address(), Plain::Class as LabelId);
        }
        match kind {
            Kind::Collection => self.link_all(subject.unnamed().collect(), Plain::Item),
            // A subclass's entries have been dealt with, and these are the same again.
            Kind::Dict | Kind::Tuple => {}
            _ => subject.unnamed().for_each(|referent| self.unnamed(object, kind, referent)),
        }
    }

    fn name_referent(&mut self, subject: &mut Subject, address: usize, step: Step) {
        if subject.take(address).is_some() {
            let label = self.labels.of(step, subject.object.class().address());
            self.link(address, label);
        }
    }

    /// Whether a container's entries can be described as its owner's own references. It then needs no vertex.
    pub fn absorb(&mut self, container: Object) -> bool {
        let can =
            self.leads(container) && (container.references() == 1 || container.len() <= MOST_SHARED_ENTRIES);
        if can {
            self.heap.mark(container.address(), ABSORBED);
        }
        can
    }

    /// Asking for `__dict__` would make a dictionary for an instance that keeps its values without one.
    fn attributes(&mut self, subject: &mut Subject, kind: Kind) {
        let (object, memory) = (subject.object, &mut self.reader.memory);
        let (address, version) = (object.address(), self.reader.classes.layout.minor_version);
        let mut before = |words: usize| memory.word(address - words * WORD).unwrap_or(0);
        let (dictionary, values) = match version {
            _ if version < 11 || object.flags() & MANAGED_DICT == 0 => (
                self.reader
                    .classes
                    .dict_offset(object)
                    .and_then(|offset| memory.at(address, offset))
                    .unwrap_or(0),
                0,
            ),
            11 => (before(3), before(4)),
            12 => (before(3), before(3).wrapping_add(1)),
            _ if object.flags() & INLINE_VALUES == 0 => (before(3), 0),
            _ => (
                before(3),
                address
                    + WORD
                    + memory.at(object.class().address(), self.reader.classes.layout.type_size).unwrap_or(0),
            ),
        };
        let usage = if kind == Kind::Class { Use::ClassAttribute } else { Use::Attribute };
        if let Some(dictionary) = subject.take(dictionary) {
            if self.absorb(dictionary) {
                for (name, value) in dictionary.entries() {
                    subject.take(value.address());
                    self.attribute(object, name, value, usage);
                }
            } else {
                self.name_referent(subject, dictionary.address(), Step::Attribute("__dict__".into()));
            }
        } else if crate::memory::is_pointer(values) {
            for (index, name) in self.shared_keys(object.class()).iter().enumerate() {
                let value = self.reader.memory.field(values, index).and_then(|value| subject.take(value));
                name.zip(value).inspect(|&(name, value)| self.attribute(object, name, value, usage));
            }
        }
    }

    fn shared_keys(&mut self, class: Object) -> std::rc::Rc<[Option<Object>]> {
        let (layout, memory) = (self.reader.classes.layout, &mut self.reader.memory);
        let mut read = || {
            let shared = layout.shared_keys.as_ref()?;
            let keys = memory.at(class.address(), shared.in_type)?;
            let count = memory.at(keys, shared.count)?.min(MOST_SHARED_KEYS);
            let entries = keys
                + shared.indices
                + 1usize.checked_shl(memory.byte(keys + shared.log2_index_bytes)?.into())?;
            Some(
                (0..count)
                    .map(|index| {
                        memory.field(entries, 2 * index).and_then(|key| Object::checked(memory, key))
                    })
                    .collect(),
            )
        };
        self.shared_keys.entry(class).or_insert_with(|| read().unwrap_or_default()).clone()
    }

    fn attribute(&mut self, owner: Object, name: Object, value: Object, usage: Use) {
        if self.leads(value) && !self.model_attribute(owner, name, value) {
            let class = if usage == Use::ClassAttribute { owner } else { owner.class() };
            let label = self.labels.named(name, usage, class.address());
            self.link(value.address(), label);
        }
    }

    fn by_kind(&mut self, subject: &mut Subject, kind: Kind) {
        let object = subject.object;
        match kind {
            Kind::Dict => self.dictionary(object),
            Kind::Tuple => self.named_tuple(subject),
            Kind::Function => self.function(subject),
            Kind::Frame | Kind::Generator => {
                if let Some(frame) = self.reader.frame_of(object) {
                    self.variables(subject, &frame, kind);
                }
            }
            Kind::Exception => {
                for (name, value) in
                    ["__traceback__", "__cause__", "__context__"].into_iter().zip(object.exception_fields())
                {
                    self.name_referent(
                        subject,
                        value.map_or(0, Object::address),
                        Step::Attribute(name.into()),
                    );
                }
            }
            Kind::ContextTable => self.context_table(subject),
            _ => {}
        }
    }

    /// A reference that no field or attribute names.
    fn unnamed(&mut self, owner: Object, kind: Kind, referent: Object) {
        let class = self.reader.classes.of(referent);
        let attribute = |name: &str| Step::Attribute(name.into());
        let step = match (kind, class.kind) {
            (Kind::Class, Kind::Tuple) if self.absorb(referent) => {
                return self.link_all(
                    referent.items().flatten().filter(|&base| base != owner).collect(),
                    Plain::Detour,
                );
            }
            (Kind::Class | Kind::Frame, _) => return self.link_all(vec![referent], Plain::Detour),
            (Kind::Wrapper | Kind::Traceback | Kind::Context | Kind::ContextTable, _) => {
                return self.link_all(vec![referent], Plain::Same);
            }
            (Kind::Tensor, Kind::FunctionContext) => return self.link_all(vec![referent], Plain::GradFn),
            // Before 3.11 a generator's variables are its frame object's.
            (Kind::Generator, Kind::Frame) if self.absorb(referent) => return self.suspended_frame(referent),
            (Kind::Cache, Kind::Function) => attribute("__wrapped__"),
            // An unbounded cache is a dictionary. A bounded one shows its keys and results directly.
            (Kind::Cache, Kind::Dict) if class.is_exact && self.absorb(referent) => {
                let entries = self.leading_referents(referent);
                return self.link_all(entries, Plain::CacheEntry);
            }
            (Kind::Cache, _) => return self.link_all(vec![referent], Plain::CacheEntry),
            (Kind::ThreadLocal, Kind::Dict) if self.absorb(referent) => {
                for (_, names) in referent.entries() {
                    self.heap.mark(names.address(), ABSORBED);
                    names
                        .entries()
                        .for_each(|(name, value)| self.attribute(owner, name, value, Use::Attribute));
                }
                return;
            }
            (Kind::Exception, Kind::Tuple) => attribute("args"),
            (Kind::BuiltInFunction, _) => attribute("__self__"),
            (Kind::Tensor, Kind::Dict) => attribute("_backward_hooks"),
            _ => Step::Inside(shortened(self.reader.classes.name(owner))),
        };
        let label = self.labels.of(step, owner.class().address());
        self.link(referent.address(), label);
    }

    fn named_tuple(&mut self, subject: &mut Subject) {
        let tuple = subject.object;
        let mut names = None;
        for class in
            classes::ancestry(tuple.class()).filter(|class| self.heap.number(class.address()).is_some())
        {
            Heap::referents(self.reader, class, |_, members| {
                names = names.or_else(|| members.get(c"_fields"))
            });
        }
        let names = names.filter(|names| names.is_tuple() && names.len() == tuple.len());
        let Some(names) = names else { return self.tuple(tuple) };
        for (name, item) in names.items().zip(tuple.items()).filter_map(|(name, item)| name.zip(item)) {
            self.attribute(tuple.class(), name, item, Use::ClassAttribute);
        }
    }

    fn function(&mut self, subject: &mut Subject) {
        let api = api();
        let parts = [
            api.PyFunction_GetCode,
            api.PyFunction_GetClosure,
            api.PyFunction_GetDefaults,
            api.PyFunction_GetKwDefaults,
        ];
        // SAFETY: it is a function, which keeps these alive.
        let [Some(code), closure, defaults, by_name] =
            parts.map(|read| unsafe { Object::at(read(subject.object.raw())) })
        else {
            return;
        };
        let arguments = self.reader.classes.number(code, "co_argcount").unwrap_or(0);
        let (names, mut named) = (&self.reader.code(code).names, Vec::new());
        let mut own = |part: Option<Object>| {
            part.filter(|&part| self.absorb(part)).and_then(|part| subject.take(part.address()))
        };
        // Each of the two tuples is for the last of its names.
        let backwards = |tuple: Option<Object>| tuple.into_iter().flat_map(|tuple| tuple.items().rev());
        named.extend(names.iter().rev().map(|name| Step::Closure(name.clone())).zip(backwards(own(closure))));
        named.extend(
            names
                .iter()
                .take(arguments)
                .rev()
                .map(|name| Step::Default(name.clone()))
                .zip(backwards(own(defaults))),
        );
        named.extend(
            own(by_name)
                .into_iter()
                .flat_map(Object::entries)
                .map(|(name, value)| (Step::Default(name.text()), Some(value))),
        );
        for (step, value) in named {
            if let Some(value) = value.filter(|&value| self.leads(value)) {
                let label = self.labels.of(step, code.address());
                self.link(value.address(), label);
            }
        }
    }

    fn variables(&mut self, subject: &mut Subject, frame: &Frame, kind: Kind) {
        for (name, address) in frame.code.names.iter().zip(self.reader.variables(frame)) {
            if subject.find(address).is_some() {
                let (function, name) = (frame.code.function.clone(), shortened(name.clone()));
                let step = if kind == Kind::Generator {
                    Step::Generator { function, name }
                } else {
                    Step::Frame { function, name }
                };
                self.name_referent(subject, address, step);
            }
        }
    }

    fn suspended_frame(&mut self, object: Object) {
        let mut subject = self.subject(object);
        if let Some(frame) = self.reader.frame_of(object) {
            self.variables(&mut subject, &frame, Kind::Generator);
        }
        let inside = self.labels.of(Step::Inside("generator".into()), 0);
        for referent in subject.unnamed() {
            self.link(referent.address(), inside);
        }
    }

    /// A node of a context's table shows each value just before its variable.
    fn context_table(&mut self, subject: &mut Subject) {
        let mut referents = Vec::new();
        Heap::referents(self.reader, subject.object, |_, referent| referents.push(referent));
        for pair in referents.windows(2) {
            if self.reader.classes.kind(pair[1]) == Kind::ContextVariable
                && let Some(name) = self.reader.classes.field(pair[1], "name")
                && let Some(value) = subject.take(pair[0].address())
            {
                let label = self.labels.named(name, Use::ContextVariable, 0);
                self.link(value.address(), label);
            }
        }
    }

    fn array(&mut self, object: Object) {
        let array = Array::of(object);
        if let Some(&block) = self.reader.blocks.get(&array.data).filter(|_| array.base == 0) {
            self.picture.link(block, Plain::Inner as LabelId);
        }
        self.link(array.base, Plain::ArrayBase as LabelId);
        for index in 0..array.own_objects(&mut self.reader.memory, object) {
            let Some(address) = self.reader.memory.field(array.data, index) else { break };
            self.link(address, Plain::ArrayItem as LabelId);
        }
    }
}
