//! A writer of pickles, in the part of protocol 2 that PyTorch's viewer knows.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use opcode::*;

pub mod opcode {
    pub const PROTO: u8 = 0x80;
    pub const FRAME: u8 = 0x95;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const NONE: u8 = b'N';
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const LONG1: u8 = 0x8a;
    pub const BINFLOAT: u8 = b'G';
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_DICT: u8 = b'}';
    pub const EMPTY_LIST: u8 = b']';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const TUPLE3: u8 = 0x87;
    pub const LIST: u8 = b'l';
    pub const DICT: u8 = b'd';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const MEMOIZE: u8 = 0x94;
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
}

/// The most items in one batch. The viewer passes a batch as the arguments of one JavaScript call, which
/// limits it.
const BATCH: usize = 1000;

/// `Key` names the objects that are written once and then referred to.
pub struct Writer<Key> {
    bytes: Vec<u8>,
    texts: FxHashMap<String, u32>,
    objects: FxHashMap<Key, u32>,
}

impl<Key: Eq + Hash> Writer<Key> {
    pub fn new() -> Self {
        Self { bytes: vec![PROTO, 2], texts: FxHashMap::default(), objects: FxHashMap::default() }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(STOP);
        self.bytes
    }

    pub fn flag(&mut self, flag: bool) -> &mut Self {
        self.bytes.push(if flag { NEWTRUE } else { NEWFALSE });
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        let (head, length): (&[u8], _) = match number {
            0..0x100 => (&[BININT1], 1),
            0x100..0x8000_0000 => (&[BININT], 4),
            0x8000_0000..0x8000_0000_0000_0000 => (&[LONG1, 8], 8),
            _ => (&[LONG1, 9], 9),
        };
        self.bytes.extend(head);
        self.bytes.extend(&u128::from(number).to_le_bytes()[..length]);
        self
    }

    pub fn pair(&mut self, first: u64, second: u64) -> &mut Self {
        self.number(first).number(second).bytes.push(TUPLE2);
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        if let Some(&index) = self.texts.get(text) {
            return self.memo(BINGET, LONG_BINGET, index);
        }
        self.bytes.push(BINUNICODE);
        self.bytes.extend((text.len() as u32).to_le_bytes());
        self.bytes.extend(text.as_bytes());
        let index = self.remember();
        self.texts.insert(text.to_owned(), index);
        self
    }

    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.bytes.push(EMPTY_LIST);
        for batch in items.chunks(BATCH) {
            self.bytes.push(MARK);
            batch.iter().for_each(|item| write(self, item));
            self.bytes.push(APPENDS);
        }
        self
    }

    /// Writes a dictionary. `write` must alternate between keys and values.
    pub fn dict(&mut self, write: impl FnOnce(&mut Self)) {
        self.bytes.extend([EMPTY_DICT, MARK]);
        write(self);
        self.bytes.push(SETITEMS);
    }

    pub fn shared(&mut self, key: Key, write: impl FnOnce(&mut Self)) {
        if let Some(&index) = self.objects.get(&key) {
            self.memo(BINGET, LONG_BINGET, index);
        } else {
            write(self);
            let index = self.remember();
            self.objects.insert(key, index);
        }
    }

    fn remember(&mut self) -> u32 {
        let index = (self.texts.len() + self.objects.len()) as u32;
        self.memo(BINPUT, LONG_BINPUT, index);
        index
    }

    fn memo(&mut self, short: u8, long: u8, index: u32) -> &mut Self {
        match u8::try_from(index) {
            Ok(index) => self.bytes.extend([short, index]),
            Err(_) => self.bytes.extend([long].into_iter().chain(index.to_le_bytes())),
        }
        self
    }
}
