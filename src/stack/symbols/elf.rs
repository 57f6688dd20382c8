//! An ELF file on disk: its sections, its build id, and the other files that hold its debug information.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::Endianness;
use object::elf::{ELF_NOTE_GNU, ELFCOMPRESS_ZLIB, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{CompressionHeader, FileHeader, SectionHeader, SectionTable};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

pub fn map(path: &Path) -> Option<Mmap> {
    // The path comes from a capture, and opening a pipe would block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    // SAFETY: linkers replace a file and do not write into it, and the mapping is only read.
    unsafe { Mmap::map(&file) }.ok()
}

pub struct Elf<'a> {
    pub file: &'a [u8],
    pub endian: Endianness,
    pub sections: SectionTable<'a, FileHeader64<Endianness>>,
}

impl<'a> Elf<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(file).ok()?;
        let endian = header.endian().ok()?;
        Some(Self { file, endian, sections: header.sections(endian, file).ok()? })
    }

    /// In hexadecimal, and empty if the file has none.
    pub fn build_id(&self) -> String {
        for section in self.sections.iter() {
            let Ok(Some(mut notes)) = section.notes(self.endian, self.file) else { continue };
            while let Ok(Some(note)) = notes.next() {
                if note.name() == ELF_NOTE_GNU && note.n_type(self.endian) == NT_GNU_BUILD_ID {
                    return hex(note.desc());
                }
            }
        }
        String::new()
    }

    pub fn has_debug_info(&self) -> bool {
        [".debug_info", ".zdebug_info"].iter().any(|name| self.stored(name).is_some())
    }

    /// A section's bytes, unpacked if they are compressed with zlib.
    pub fn section(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let inflate = |packed: &[u8], size: u64| {
            miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, size as usize)
                .ok()
                .map(Cow::Owned)
        };
        let Some((_, section)) = self.sections.section_by_name(self.endian, name.as_bytes()) else {
            // GNU's own form of compression has a `z` in the name, and begins with the size.
            let stored = self.stored(&name.replacen('.', ".z", 1))?;
            let (size, packed) = stored.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return inflate(packed, u64::from_be_bytes(*size));
        };
        match section.compression(self.endian, self.file).ok()? {
            None => section.data(self.endian, self.file).ok().map(Cow::Borrowed),
            Some((header, offset, size)) if header.ch_type(self.endian) == ELFCOMPRESS_ZLIB => {
                let packed = self.file.get(offset as usize..)?.get(..size as usize)?;
                inflate(packed, header.ch_size(self.endian))
            }
            Some(_) => None,
        }
    }

    fn stored(&self, name: &str) -> Option<&'a [u8]> {
        self.sections.section_by_name(self.endian, name.as_bytes())?.1.data(self.endian, self.file).ok()
    }

    /// The file that `.gnu_debuglink` names, from the places where gdb looks for it. `path` is this file's.
    pub fn separate_debug_file(&self, path: &Path) -> Option<(PathBuf, Mmap)> {
        let (name, rest) = split_path(self.stored(".gnu_debuglink")?)?;
        let checksum = u32::from_ne_bytes(*rest.last_chunk()?);
        let real = path.canonicalize().ok()?;
        let folder = real.parent()?;
        let system = Path::new(SYSTEM_DEBUG_FOLDER);
        let folders = [folder.to_owned(), folder.join(".debug"), system.join(folder.strip_prefix("/").ok()?)];
        let mut places = by_build_id(&self.build_id()).into_iter().chain(folders.map(|it| it.join(name)));
        places.find_map(|place| {
            let file = map(&place).filter(|file| crc32fast::hash(file) == checksum)?;
            Some((place, file))
        })
    }

    /// The file of debug information that `dwz` has made several files share. `path` is this file's.
    pub fn shared_debug_file(&self, path: &Path) -> Option<Mmap> {
        let (name, id) = split_path(self.stored(".gnu_debugaltlink")?)?;
        let id = hex(id);
        let places = [Some(path.canonicalize().ok()?.parent()?.join(name)), by_build_id(&id)];
        let is_it = |file: &Mmap| Elf::parse(file).is_some_and(|elf| elf.build_id() == id);
        places.iter().flatten().filter_map(|place| map(place)).find(is_it)
    }
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(2)?;
    Some(format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into())
}

/// The path that a section begins with, and what follows it.
fn split_path(section: &[u8]) -> Option<(&Path, &[u8])> {
    let name = CStr::from_bytes_until_nul(section).ok()?.to_bytes();
    Some((Path::new(OsStr::from_bytes(name)), &section[name.len() + 1..]))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
