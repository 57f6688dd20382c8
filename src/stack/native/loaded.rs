//! The executable or shared library that an address belongs to, read from the loader's own records.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::cuda::loader;
use crate::stack::{Module, symbols};

/// Valid only while the object stays loaded, as it does while one of its functions is on our stack.
pub(super) struct LoadedObject {
    pub range: Range<usize>,
    /// An address in memory less the same address in the file.
    pub bias: usize,
    name: &'static CStr,
    headers: &'static [Elf64_Phdr],
}

/// glibc's `struct dl_find_object`, with room for the fields that follow.
#[repr(C)]
struct FoundObject {
    flags: u64,
    map_start: *const Elf64_Ehdr,
    map_end: usize,
    link_map: *const LinkMap,
    rest: [usize; 12],
}

#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

/// `_dl_find_object`, from glibc 2.35. Unlike `dl_iterate_phdr` it takes no lock that a fork could leave held.
fn find_object() -> Option<FindObject> {
    const NOT_LOOKED_UP: usize = 1;
    static ADDRESS: AtomicUsize = AtomicUsize::new(NOT_LOOKED_UP);
    if ADDRESS.load(Ordering::Relaxed) == NOT_LOOKED_UP {
        // SAFETY: the handle is one of the `RTLD_` ones.
        let address = unsafe { loader::symbol(libc::RTLD_DEFAULT, c"_dl_find_object") };
        ADDRESS.store(address.unwrap_or(0), Ordering::Relaxed);
    }
    // SAFETY: the address is null or that of the function with this signature.
    unsafe { std::mem::transmute::<usize, Option<FindObject>>(ADDRESS.load(Ordering::Relaxed)) }
}

impl LoadedObject {
    pub fn containing(address: usize) -> Option<Self> {
        let Some(find) = find_object() else { return Self::by_iteration(address) };
        // SAFETY: all zeroes is a valid `FoundObject`, and on success the loader fills it with live pointers.
        // The first page of a loaded object is readable.
        unsafe {
            let mut found: FoundObject = std::mem::zeroed();
            if find(address, &mut found) != 0 {
                return None;
            }
            let (link, elf) = (&*found.link_map, &*found.map_start);
            let headers_end = elf.e_phoff.saturating_add(elf.e_phnum as u64 * size_of::<Elf64_Phdr>() as u64);
            if !elf.e_ident.starts_with(b"\x7fELF") || headers_end > 4096 {
                // Tools such as patchelf move the headers, and then only the loader knows where they are.
                return Self::by_iteration(address);
            }
            let headers = found.map_start.byte_add(elf.e_phoff as usize).cast();
            Self::new(link.bias, link.name, headers, elf.e_phnum)
        }
    }

    pub fn by_iteration(address: usize) -> Option<Self> {
        let mut found = None;
        loader::any_object(|info, _| {
            // SAFETY: this is the loader's own description.
            found = unsafe {
                Self::new(info.dlpi_addr as usize, info.dlpi_name, info.dlpi_phdr, info.dlpi_phnum)
            }
            .filter(|object| object.segment_from(address).is_some());
            found.is_some()
        });
        found
    }

    /// # Safety
    /// The arguments are the loader's description of a loaded object.
    unsafe fn new(bias: usize, name: *const c_char, headers: *const Elf64_Phdr, count: u16) -> Option<Self> {
        // SAFETY: the caller's promise.
        let (name, headers) = unsafe {
            (
                if name.is_null() { c"" } else { CStr::from_ptr(name) },
                slice::from_raw_parts(headers, count.into()),
            )
        };
        let mut object = Self { range: 0..0, bias, name, headers };
        let start = object.segments(libc::PT_LOAD).map(|segment| segment.start).min()?;
        let end = object.segments(libc::PT_LOAD).map(|segment| segment.end).max()?;
        object.range = start..end;
        Some(object)
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        })
    }

    /// The bytes from `address` to the end of the loaded segment that holds it.
    pub fn segment_from(&self, address: usize) -> Option<&[u8]> {
        let segment = self.segments(libc::PT_LOAD).find(|segment| segment.contains(&address))?;
        // SAFETY: the loader mapped the whole segment.
        Some(unsafe { slice::from_raw_parts(address as *const u8, segment.end - address) })
    }

    /// The contents of each segment of a kind such as `PT_NOTE`.
    pub fn contents(&self, kind: u32) -> impl Iterator<Item = &[u8]> {
        self.segments(kind).filter_map(|part| self.segment_from(part.start)?.get(..part.len()))
    }

    /// As it was given to the loader; empty for the executable.
    pub fn name(&self) -> &CStr {
        self.name
    }

    pub fn describe(&self) -> Module {
        let is_executable = self.name.is_empty();
        let path = if is_executable {
            std::env::current_exe().unwrap_or_default()
        } else {
            let given = PathBuf::from(OsStr::from_bytes(self.name.to_bytes()));
            if given.is_absolute() { given } else { self.mapped_path().unwrap_or(given) }
        };
        let build_id =
            self.contents(libc::PT_NOTE).find_map(build_id_in).map(symbols::hex).unwrap_or_default();
        Module { path: path.to_string_lossy().into_owned(), build_id, is_executable }
    }

    /// A relative name means nothing once the program has changed directory, but the kernel knows the file.
    fn mapped_path(&self) -> Option<PathBuf> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let start = format!("{:08x}-", self.range.start & !0xfff);
        let line = maps.lines().find(|line| line.starts_with(&start))?;
        Some(line[line.find('/')?..].into())
    }
}

fn build_id_in(mut notes: &[u8]) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?) as usize);
        let (name_size, value_size, kind) = (word(0)?, word(1)?, word(2)?);
        let value_start = 12 + name_size.next_multiple_of(4);
        if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name_size)? == b"GNU\0" {
            return notes.get(value_start..value_start + value_size);
        }
        notes = notes.get(value_start + value_size.next_multiple_of(4)..)?;
    }
}
