//! Names the references of lists, tuples and dictionaries.

use rustc_hash::FxHashSet;
use vramtrace_capture::Step;
use vramtrace_holders::LabelId;

use super::classes::Kind;
use super::describe::Describer;
use super::heap::{ABSORBED, HAS_VERTEX, Heap, TARGET};
use super::labels::{Plain, Use};
use super::object::{LONGEST_NAME, Object};

/// A container with more entries than this is a collection, whose keys and positions say nothing.
const FEW: usize = 8;
/// Entries of a larger collection are compared, and only one of each shape is described.
const MANY: usize = 64;
const MOST_PARTS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    /// An object of this class that nothing else refers to.
    Own(Object),
    Shared(Object),
}

impl Describer<'_> {
    /// Those of an object's referents that lead to a block.
    pub fn leading_referents(&mut self, object: Object) -> Vec<Object> {
        let (heap, mut found) = (&self.heap, Vec::new());
        Heap::referents(self.reader, object, |_, referent| {
            found.extend(heap.leading(referent.address()).map(|_| referent))
        });
        found
    }

    pub fn leads(&self, object: Object) -> bool {
        self.heap.leading(object.address()).is_some()
    }

    /// Links the entries of a collection.
    ///
    /// Ten million records that each refer to their data set all lead to its tensors, by the same path. One of them
    /// stands for all.
    pub fn link_all(&mut self, entries: Vec<Object>, label: Plain) {
        let (are_many, mut shapes) = (entries.len() > MANY, FxHashSet::<Vec<Part>>::default());
        let (mut shape, mut latest) = (Vec::new(), Vec::new());
        for entry in entries {
            let (mut own, is_own) = ([entry; MOST_PARTS], are_many && entry.references() == 1);
            match is_own.then(|| self.shape(&mut own, &mut shape)).flatten() {
                Some(count) if shape == latest || shapes.contains(&shape) => {
                    std::mem::swap(&mut shape, &mut latest);
                    own[..count].iter().for_each(|part| self.heap.mark(part.address(), ABSORBED));
                }
                found => {
                    shapes.extend(found.filter(|_| shapes.len() < MANY).map(|_| shape.clone()));
                    self.link(entry.address(), label as LabelId);
                }
            }
        }
    }

    /// Follows `own[0]` through what it alone refers to, which fills `own`, to what it shares with others. Returns
    /// how many objects it has, or `None` if they are too many or one is a tensor or the like, which is like no other.
    fn shape(&mut self, own: &mut [Object; MOST_PARTS], shape: &mut Vec<Part>) -> Option<usize> {
        shape.clear();
        let (heap, mut next, mut count) = (&self.heap, 0, 1);
        while next < count {
            let object = *own.get(next)?;
            if heap.has(object, TARGET | HAS_VERTEX) || self.reader.classes.kind(object) == Kind::Array {
                return None;
            }
            shape.push(Part::Own(object.class()));
            Heap::referents(self.reader, object, |_, referent| match heap.leading(referent.address()) {
                Some(_) if referent.references() == 1 => {
                    own.get_mut(count).into_iter().for_each(|place| *place = referent);
                    count += 1;
                }
                Some(_) => shape.push(Part::Shared(referent)),
                None => {}
            });
            next += 1;
        }
        Some(count)
    }

    /// Notes the `maxlen` of a deque, or the `maxsize` of a `functools` cache. Each is -1 if there is none.
    pub fn note_bound(&mut self, object: Object, kind: Kind) {
        const LENGTH: usize = 2;
        const MAXLEN: usize = 8;
        const CACHE: usize = 9;
        const MAXSIZE: usize = 12;
        let is_deque = kind == Kind::Collection && self.reader.classes.name(object) == "deque";
        let mut field = |object, index| self.reader.memory.field(object, index);
        let found = match kind {
            Kind::Cache => field(object.address(), CACHE)
                .and_then(|entries| field(entries, LENGTH))
                .zip(field(object.address(), MAXSIZE)),
            _ if is_deque => field(object.address(), LENGTH).zip(field(object.address(), MAXLEN)),
            _ => None,
        };
        if let Some((count, most)) = found.filter(|&(count, most)| count <= most && most != usize::MAX) {
            self.picture.bounds.insert(self.picture.current(), (count as u64, most as u64));
        }
    }

    pub fn tuple(&mut self, tuple: Object) {
        let items = tuple.items().enumerate().filter_map(|(index, item)| Some((index, item?)));
        let found: Vec<_> = items.filter(|&(_, item)| self.leads(item)).collect();
        match found[..] {
            [(index, item)] if tuple.len() <= FEW => {
                let label = self.labels.of(Step::Index(index as u32), 0);
                self.link(item.address(), label);
            }
            _ => self.link_all(found.into_iter().map(|(_, item)| item).collect(), Plain::Item),
        }
    }

    pub fn dictionary(&mut self, dictionary: Object) {
        let (mut keys, mut values, mut first_names) = (Vec::new(), Vec::new(), Vec::new());
        for (key, value) in dictionary.entries() {
            keys.extend(self.leads(key).then_some(key));
            if self.leads(value) {
                values.push(value);
                first_names.extend((values.len() <= FEW).then_some(key));
            }
        }
        if values.len() <= FEW && are_names(&first_names) {
            for (key, value) in first_names.into_iter().zip(values) {
                let label = self.labels.named(key, Use::Key, 0);
                self.link(value.address(), label);
            }
        } else {
            self.link_all(values, Plain::Item);
        }
        self.link_all(keys, Plain::AnyKey);
    }
}

/// Keys that differ only in their digits are a series, like `layer0` and `layer1`.
fn are_names(keys: &[Object]) -> bool {
    let letters =
        |key: Object| key.characters().take(LONGEST_NAME).filter(|point| !(0x30..=0x39).contains(point));
    let is_new = |at: usize| keys[..at].iter().all(|&earlier| !letters(earlier).eq(letters(keys[at])));
    (0..keys.len()).all(|at| keys[at].is_string() && is_new(at))
}
