//! Reads Python instances and dictionaries without the GIL.

use vramtrace::internal::stack::PythonLayout;

use crate::memory::{Memory, WORD};

const MANAGED_DICT: usize = 1 << 4;
const UNICODE_SUBCLASS: usize = 1 << 28;
const DICT_SUBCLASS: usize = 1 << 29;
/// The word of a class that has its flags.
const FLAGS: usize = 21;
/// The words of a dictionary that point to its keys and, if a class shares those, to its values.
const KEYS: usize = 4;
const VALUES: usize = 5;
const MOST_ENTRIES: usize = 1 << 16;
const COMPACT_ASCII: u8 = 3 << 5;

pub struct Objects {
    pub memory: Memory,
    pub layout: &'static PythonLayout,
}

impl Objects {
    /// `None` for Python's `None`, which stands for a member that is absent.
    pub fn class(&mut self, object: usize) -> Option<usize> {
        self.memory.at(object, self.layout.object_type).filter(|&class| self.class_name(class) != "NoneType")
    }

    pub fn class_name(&mut self, class: usize) -> String {
        let name = self.memory.at(class, self.layout.type_name).unwrap_or(0);
        String::from_utf8_lossy(&self.memory.name(name)).into_owned()
    }

    fn has_flag(&mut self, object: usize, flag: usize) -> bool {
        let class = self.memory.at(object, self.layout.object_type);
        class.and_then(|class| self.memory.field(class, FLAGS)).is_some_and(|flags| flags & flag != 0)
    }

    /// Those of an instance that has a `__dict__`, as a module has once it has been given a member.
    pub fn attributes(&mut self, object: usize) -> Vec<(String, usize)> {
        let dictionary = if self.layout.minor_version >= 11 && self.has_flag(object, MANAGED_DICT) {
            self.memory.word(object.wrapping_sub(3 * WORD))
        } else {
            let class = self.memory.at(object, self.layout.object_type);
            let offset = class.and_then(|class| self.memory.at(class, self.layout.type_dict_offset));
            offset.filter(|&offset| offset != 0).and_then(|offset| self.memory.at(object, offset))
        };
        dictionary.map_or_else(Vec::new, |dictionary| self.entries(dictionary))
    }

    /// The entries that have a string for a key, in order.
    pub fn entries(&mut self, dictionary: usize) -> Vec<(String, usize)> {
        let Some((first, width, count)) = self.table(dictionary) else { return Vec::new() };
        let values = self.memory.field(dictionary, VALUES).unwrap_or(0);
        // From 3.13 a word of counts comes before the values.
        let skipped = usize::from(self.layout.minor_version >= 13);
        let entry = |index: usize| {
            let key = self.memory.field(first, (index + 1) * width - 2)?;
            let value = match values {
                0 => self.memory.field(first, (index + 1) * width - 1),
                _ => self.memory.field(values, skipped + index),
            };
            Some((self.text(key)?, value.filter(|&value| value != 0)?))
        };
        (0..count.min(MOST_ENTRIES)).filter_map(entry).collect()
    }

    /// Where a dictionary's entries begin, the words of each, and their number. Each ends with its key and its value.
    fn table(&mut self, dictionary: usize) -> Option<(usize, usize, usize)> {
        let keys =
            self.has_flag(dictionary, DICT_SUBCLASS).then(|| self.memory.field(dictionary, KEYS))??;
        let Some(shared) = &self.layout.shared_keys else {
            // Up to 3.10: the number of indices, two other words, the number of entries, and the indices.
            let size = self.memory.field(keys, 1).filter(|&size| size <= 4 * MOST_ENTRIES)?;
            let index_bytes = size << [0xff, 0xffff].iter().filter(|&&most| size > most).count();
            return Some((keys + 5 * WORD + index_bytes, 3, self.memory.field(keys, 4)?));
        };
        let count = self.memory.at(keys, shared.count)?;
        let index_bytes = 1usize.checked_shl(self.memory.byte(keys + shared.log2_index_bytes)?.into())?;
        // The next byte is the kind of table. Only the general kind, 0, stores each key's hash.
        let width = if self.memory.byte(keys + shared.log2_index_bytes + 1)? == 0 { 3 } else { 2 };
        Some(((keys + shared.indices).checked_add(index_bytes)?, width, count))
    }

    fn text(&mut self, string: usize) -> Option<String> {
        self.has_flag(string, UNICODE_SUBCLASS).then_some(())?;
        let state = self.memory.byte(string + self.layout.string_state)?;
        if state & COMPACT_ASCII == COMPACT_ASCII {
            return String::from_utf8(self.memory.name(string + self.layout.string_ascii_data)).ok();
        }
        let (width, data) = (usize::from(state >> 2 & 7), string + self.layout.string_compact_data);
        let length = self.memory.at(string, self.layout.string_length)?.min(200);
        let character = |index: usize| {
            let mut bytes = (0..width.min(4)).rev().map(|at| self.memory.byte(data + index * width + at));
            char::from_u32(bytes.try_fold(0, |point, byte| Some(point << 8 | u32::from(byte?)))?)
        };
        (0..length).map(character).collect()
    }
}
