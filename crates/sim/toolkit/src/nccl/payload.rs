//! A buffer's contents on their way between ranks. Zeros are left out, so large stand-ins cost nothing.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use crate::driver::Raw;
use crate::simulator;

/// A multiple of every element's size.
const CHUNK: usize = 64 << 10;
static ZEROS: [u8; CHUNK] = [0; CHUNK];

#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: Raw,
    pub bytes: usize,
}

impl Buffer {
    /// The buffer of the same size that lies `index` places on.
    pub fn nth(self, index: usize) -> Self {
        Self { address: self.address.wrapping_add(index.wrapping_mul(self.bytes)), ..self }
    }
}

#[derive(Clone, Default)]
pub struct Payload {
    pub bytes: usize,
    /// Some of it is a result that was not computed.
    pub is_stand_in: bool,
    /// By offset. Each is `CHUNK` long, unless it is the last.
    pub chunks: BTreeMap<usize, Vec<u8>>,
}

impl Payload {
    /// A payload of at most one chunk.
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.len(), is_stand_in: false, chunks: BTreeMap::from([(0, bytes)]) }
    }

    pub fn load(Buffer { address, bytes }: Buffer) -> Self {
        let chunk = |offset: usize| {
            let (start, length) = (address + offset, CHUNK.min(bytes - offset));
            // SAFETY: device memory is host memory at the same address, and the caller of NCCL vouches for
            // it.
            let data = simulator::is_written(start, length)
                .then(|| unsafe { std::slice::from_raw_parts(start as *const u8, length) })?;
            (data != &ZEROS[..length]).then(|| (offset, data.to_vec()))
        };
        let chunks = (0..bytes).step_by(CHUNK).filter_map(chunk).collect();
        Self { bytes, is_stand_in: simulator::is_stand_in(address, bytes), chunks }
    }

    pub fn store(&self, address: Raw) {
        simulator::zero(address, self.bytes);
        self.chunks.iter().for_each(|(offset, data)| simulator::write(address + offset, data));
        simulator::mark_stand_in(address, self.bytes, self.is_stand_in);
    }

    pub fn chunk(&self, offset: usize) -> &[u8] {
        self.chunks.get(&offset).map_or(&ZEROS[..CHUNK.min(self.bytes - offset)], Vec::as_slice)
    }

    pub fn send(&self, out: &mut impl Write) -> io::Result<()> {
        for word in [self.bytes, self.is_stand_in.into(), self.chunks.len()] {
            write_word(out, word)?;
        }
        self.chunks
            .iter()
            .try_for_each(|(offset, data)| write_word(out, *offset).and_then(|()| out.write_all(data)))
    }

    pub fn receive(from: &mut impl Read) -> io::Result<Self> {
        let mut payload =
            Self { bytes: read_word(from)?, is_stand_in: read_word(from)? != 0, ..Self::default() };
        for _ in 0..read_word(from)? {
            let offset = read_word(from)?;
            let left = payload.bytes.checked_sub(offset).ok_or(io::ErrorKind::InvalidData)?;
            let mut data = vec![0; CHUNK.min(left)];
            from.read_exact(&mut data)?;
            payload.chunks.insert(offset, data);
        }
        Ok(payload)
    }
}

pub fn write_word(out: &mut impl Write, word: usize) -> io::Result<()> {
    out.write_all(&word.to_ne_bytes())
}

pub fn read_word(from: &mut impl Read) -> io::Result<usize> {
    let mut word = [0; size_of::<usize>()];
    from.read_exact(&mut word).map(|()| usize::from_ne_bytes(word))
}
