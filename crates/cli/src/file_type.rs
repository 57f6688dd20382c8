//! What a file is, by its first bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

/// Enough to reach the signature of a tar file, and past the name of a zip file's first entry.
const START_BYTES: u64 = 512;

const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03\x04";
/// What `torch.save` began with before PyTorch 1.6: a pickle of its magic number.
const OLD_TORCH_SAVE: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

const FROM_TORCH_SAVE: &str = "this file is from torch.save; write a memory snapshot with \
                               torch.cuda.memory._dump_snapshot(FILE), or torch.load this one and pickle.dump it";

/// Archives and other wrappers that may hold a snapshot or a capture. Each has a signature, the signature's
/// offset, and the advice to give the user.
const WRAPPERS: &[(&[u8], usize, &str)] = &[
    (OLD_TORCH_SAVE, 0, FROM_TORCH_SAVE),
    (ZIP, 0, "this is a zip archive; unzip it, and name the file or folder that it holds"),
    (
        b"ustar",
        257,
        "this is a tar archive; unpack it with tar -xf, and name the file or folder that it holds",
    ),
    (b"\xfd7zXZ\0", 0, "this file is compressed with xz; unpack it with unxz"),
    (b"BZh", 0, "this file is compressed with bzip2; unpack it with bunzip2"),
    (b"\x28\xb5\x2f\xfd", 0, "this file is compressed with zstd; unpack it with unzstd"),
    (b"version https://git-lfs", 0, "this is a Git LFS pointer; fetch the file with git lfs pull"),
];

pub enum FileType {
    Snapshot(Encoding),
    /// A known format that we cannot read. The text says what it is and what to do.
    Unreadable(&'static str),
    /// A capture, or a file of unknown type.
    Other,
}

#[derive(Clone, Copy)]
pub struct Encoding {
    pub is_json: bool,
    is_gzipped: bool,
}

impl Encoding {
    /// The file's contents, unpacked, and in UTF-8 if they are text.
    pub fn open(self, path: &Path) -> io::Result<Box<dyn Read>> {
        let file = File::open(path)?;
        let bytes: Box<dyn Read> =
            if self.is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        Ok(if self.is_json { Box::new(DecodeReaderBytes::new(bytes)) } else { bytes })
    }

    fn start_of(self, path: &Path) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        match self.open(path)?.take(START_BYTES).read_to_end(&mut start) {
            // A partial read is enough to tell the type, and that type's reader will report the error.
            Err(error) if start.is_empty() => Err(error),
            _ => Ok(start),
        }
    }
}

impl FileType {
    pub fn of(path: &Path) -> io::Result<Self> {
        let is_gzipped = Encoding { is_json: false, is_gzipped: false }.start_of(path)?.starts_with(GZIP);
        let [pickle, json] = [false, true].map(|is_json| Encoding { is_json, is_gzipped });
        let start = match pickle.start_of(path) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Ok(Self::Unreadable("this gzip file ends early; was it copied whole?"));
            }
            start => start?,
        };
        let has =
            |signature, offset| start.get(offset..).is_some_and(|rest: &[u8]| rest.starts_with(signature));
        Ok(if has(ZIP, 0) && (0..start.len()).any(|offset| has(b"/data.pkl", offset)) {
            Self::Unreadable(FROM_TORCH_SAVE)
        } else if let Some((.., advice)) =
            WRAPPERS.iter().find(|&&(signature, offset, _)| has(signature, offset))
        {
            Self::Unreadable(advice)
        } else if matches!(start[..], [0x80, 2..=5, ..]) {
            Self::Snapshot(pickle)
        } else if matches!(json.start_of(path)?.trim_ascii_start(), [b'{' | b'[', ..]) {
            Self::Snapshot(json)
        } else if is_gzipped {
            Self::Unreadable(
                "this gzip file holds no PyTorch snapshot; if it holds a capture, unpack it with gunzip",
            )
        } else {
            Self::Other
        })
    }
}
