//! One device's trace, packed into about a dozen bytes an entry. A snapshot may have tens of millions.
//!
//! An entry is a few LEB128 numbers, which are short because most say only how it differs from the entry
//! before. Each chunk of entries stands alone, so the trace can be read in either direction.

use rustc_hash::FxHashSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub action: Action,
    pub address: u64,
    /// For a tensor, the bytes asked for, before rounding.
    pub size: u64,
    pub stream: u64,
    pub stack: u32,
    /// 0 where it is unknown.
    pub unix_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate,
    FreeRequested,
    FreeCompleted,
    /// A segment was allocated, or part of one was mapped.
    Reserve,
    Release,
    OutOfMemory {
        device_free: Option<u64>,
    },
}

const CHUNK_ENTRIES: usize = 4096;

/// What the first entry of a chunk is compared with.
const BLANK: Entry =
    Entry { action: Action::Allocate, address: 0, size: 0, stream: 0, stack: 0, unix_micros: 0 };

/// A trace has one free for each block, and its times never decrease.
#[derive(Debug, Default)]
pub struct Trace {
    chunks: Vec<Box<[u8]>>,
    length: usize,
    /// The first known time, which is also used for earlier entries that have none.
    began_unix_micros: u64,
}

impl Trace {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = Entry> {
        let entries = self.chunks.iter().flat_map(|chunk| unpack(chunk));
        entries.map(|entry| Entry { unix_micros: entry.unix_micros.max(self.began_unix_micros), ..entry })
    }
}

#[derive(Default)]
pub struct TraceWriter {
    trace: Trace,
    chunk: Vec<u8>,
    previous: Option<Entry>,
    unix_micros: u64,
    /// The addresses whose free has been requested and has not completed.
    requested: FxHashSet<u64>,
}

impl TraceWriter {
    pub fn push(&mut self, entry: &Entry) {
        if self.trace.began_unix_micros == 0 {
            self.trace.began_unix_micros = entry.unix_micros;
        }
        if self.is_second_free(entry) {
            return;
        }
        self.unix_micros = self.unix_micros.max(entry.unix_micros);
        let entry = Entry { unix_micros: self.unix_micros, ..*entry };
        pack(&mut self.chunk, &entry, &self.previous.replace(entry).unwrap_or(BLANK));
        self.trace.length += 1;
        if self.trace.length.is_multiple_of(CHUNK_ENTRIES) {
            self.end_chunk();
        }
    }

    /// A block stops counting as allocated when its free is requested. Some writers record only the
    /// completion.
    fn is_second_free(&mut self, entry: &Entry) -> bool {
        match entry.action {
            Action::FreeRequested => !self.requested.insert(entry.address),
            Action::FreeCompleted => self.requested.remove(&entry.address),
            Action::Allocate => {
                self.requested.remove(&entry.address);
                false
            }
            _ => false,
        }
    }

    fn end_chunk(&mut self) {
        self.trace.chunks.push(self.chunk.as_slice().into());
        self.chunk.clear();
        self.previous = None;
    }

    pub fn finish(mut self) -> Trace {
        self.end_chunk();
        self.trace
    }
}

fn pack(bytes: &mut Vec<u8>, entry: &Entry, previous: &Entry) {
    let mut put = |mut number: u64| {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    };
    match entry.action {
        Action::Allocate => put(0),
        Action::FreeRequested => put(1),
        Action::FreeCompleted => put(2),
        Action::Reserve => put(3),
        Action::Release => put(4),
        Action::OutOfMemory { device_free: None } => put(5),
        Action::OutOfMemory { device_free: Some(free) } => {
            put(6);
            put(free);
        }
    }
    put(entry.address ^ previous.address);
    put(entry.size ^ previous.size);
    put(entry.stream ^ previous.stream);
    put(entry.stack.into());
    put(entry.unix_micros - previous.unix_micros);
}

fn unpack(mut bytes: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::<Entry>::new();
    while !bytes.is_empty() {
        let mut take = || {
            let length = bytes.iter().position(|&byte| byte < 0x80).expect("`pack` ends each number") + 1;
            let digits;
            (digits, bytes) = bytes.split_at(length);
            digits.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f))
        };
        let action = match take() {
            0 => Action::Allocate,
            1 => Action::FreeRequested,
            2 => Action::FreeCompleted,
            3 => Action::Reserve,
            4 => Action::Release,
            5 => Action::OutOfMemory { device_free: None },
            _ => Action::OutOfMemory { device_free: Some(take()) },
        };
        let previous = entries.last().unwrap_or(&BLANK);
        entries.push(Entry {
            action,
            address: take() ^ previous.address,
            size: take() ^ previous.size,
            stream: take() ^ previous.stream,
            stack: take() as u32,
            unix_micros: take() + previous.unix_micros,
        });
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_as_they_went_in_and_in_either_order() {
        let failures = [None, Some(0), Some(u64::MAX)].map(|device_free| Action::OutOfMemory { device_free });
        let others = [
            Action::Allocate,
            Action::FreeRequested,
            Action::FreeCompleted,
            Action::Reserve,
            Action::Release,
        ];
        let actions = others.into_iter().chain(failures).cycle();
        let entries = (1..=2 * CHUNK_ENTRIES as u64 + 1).zip(actions).map(|(at, action)| {
            let noise = at.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let (size, stream) = (noise >> (at % 64), !noise >> (at % 61));
            Entry { action, address: noise, size, stream, stack: noise as u32, unix_micros: at * at }
        });
        let mut writer = TraceWriter::default();
        let entries: Vec<_> = entries.inspect(|entry| writer.push(entry)).collect();
        let trace = writer.finish();
        assert_eq!(trace.len(), entries.len());
        assert!(
            trace.entries().eq(entries.iter().copied())
                && trace.entries().rev().eq(entries.into_iter().rev())
        );
    }
}
