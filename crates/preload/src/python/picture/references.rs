//! Names the references of fields, functions, frames and the interpreter's other objects.
//!
//! The cycle collector says what an object refers to. Private layouts only supply the names, so a wrong one leaves a
//! reference unnamed.

use vramtrace_capture::Step;
use vramtrace_holders::LabelId;

use super::arrays::Array;
use super::classes::{self, Kind};
use super::describe::Describer;
use super::frames::Frame;
use super::heap::{ABSORBED, Heap};
use super::labels::{Plain, Use, shortened};
use super::object::{Object, api};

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
    pub fn take(&mut self, address: usize) -> Option<Object> {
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
        if matches!(class.kind, Kind::Collection | Kind::Cache) {
            self.note_bound(object, class.kind);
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

    pub fn name_referent(&mut self, subject: &mut Subject, address: usize, step: Step) {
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
