//! A capture as bytes: a magic word, the format's version, then records. See `docs/formats.md`.

mod record;
mod validate;
mod walks_1;

pub use record::{Assembler, Record, append, append_catalog};
pub use validate::validate;

use crate::Capture;

/// Raise it with any change to the records, and add a fixture. Every older one must still open.
pub const FORMAT: u32 = 3;
pub const MAX_FILE_BYTES: u64 = 2 << 30;
const MAGIC: &[u8; 12] = b"VRAMTRACE\0\r\n";
pub const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("not a vramtrace capture")]
    NotACapture,
    #[error(
        "written in capture format {0}, and this vramtrace reads up to format {FORMAT}; upgrade vramtrace"
    )]
    Newer(u32),
    #[error("larger than the limit of {} GiB for a capture", MAX_FILE_BYTES >> 30)]
    TooLarge,
    #[error("the capture is truncated before its first record")]
    Empty,
    #[error("the capture is damaged: {0}")]
    Damaged(&'static str),
}

pub fn encode(capture: &Capture) -> Vec<u8> {
    encode_linked(capture, None)
}

/// `mapping` names the shared mapping that may hold a later state.
pub fn encode_linked(capture: &Capture, mapping: Option<&str>) -> Vec<u8> {
    let mut bytes = [MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat();
    record::append_capture(&mut bytes, capture, mapping);
    bytes
}

pub fn decode(bytes: &[u8]) -> Result<Capture, Problem> {
    decode_linked(bytes).map(|(capture, _)| capture)
}

pub fn check_header(bytes: &[u8]) -> Result<(), Problem> {
    let rest = bytes.strip_prefix(MAGIC).ok_or(Problem::NotACapture)?;
    match u32::from_le_bytes(*rest.first_chunk().ok_or(Problem::Empty)?) {
        0 => Err(Problem::Damaged("its format is 0")),
        format if format > FORMAT => Err(Problem::Newer(format)),
        _ => Ok(()),
    }
}

pub fn decode_linked(bytes: &[u8]) -> Result<(Capture, Option<String>), Problem> {
    check_header(bytes)?;
    let mut assembler = Assembler::read(&bytes[HEADER_BYTES..])?;
    let mapping = assembler.mapping.take();
    let whole = assembler.ended;
    let mut capture = assembler.finish();
    capture.truncated = !whole;
    validate(&mut capture)?;
    Ok((capture, mapping))
}
