//! Names the attributes of instances and classes, wherever the interpreter keeps them.

use vramtrace_capture::Step;

use super::classes::Kind;
use super::describe::Describer;
use super::labels::Use;
use super::object::Object;
use super::references::Subject;
use crate::memory::WORD;

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
/// CPython shares no more keys than this between the instances of a class.
const MOST_SHARED_KEYS: usize = 32;

impl Describer<'_> {
    /// Asking for `__dict__` would make a dictionary for an instance that keeps its values without one.
    pub fn attributes(&mut self, subject: &mut Subject, kind: Kind) {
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

    pub fn attribute(&mut self, owner: Object, name: Object, value: Object, usage: Use) {
        if self.leads(value) && !self.model_attribute(owner, name, value) {
            let class = if usage == Use::ClassAttribute { owner } else { owner.class() };
            let label = self.labels.named(name, usage, class.address());
            self.link(value.address(), label);
        }
    }
}
