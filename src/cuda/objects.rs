//! The loaded objects and the functions that each defines, read from the loader's own tables.
//!
//! Once `dlsym` and `dlvsym` are both hooked, neither can be used to find the other. Nothing here allocates,
//! since a malloc replacement may call `dlsym` while it initialises.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use libc::Elf64_Sym;

/// The public part of `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    path: *const c_char,
    /// Pairs of a tag and a value, up to tag 0.
    dynamic: *const [usize; 2],
    next: *const LinkMap,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct Rendezvous {
    version: i32,
    first: *const LinkMap,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
}

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The executable or a shared library. It must stay loaded while this is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object(*const LinkMap);

impl Object {
    /// The objects in the loader's search order. Callers must stop before those from `dlopen`, which can be
    /// unloaded.
    pub fn in_load_order() -> impl Iterator<Item = Self> {
        let object = |map: *const LinkMap| (!map.is_null()).then_some(Self(map));
        // SAFETY: the loader sets this before any other code runs.
        std::iter::successors(object(unsafe { _r_debug.first }), move |before| object(before.map().next))
    }

    pub fn containing(address: usize) -> Option<Self> {
        const LINK_MAP: i32 = 2;
        let (mut info, mut map) = (MaybeUninit::uninit(), ptr::null_mut());
        // SAFETY: any address may be asked about, and both answers go to locals.
        let found = unsafe { libc::dladdr1(address as *const c_void, info.as_mut_ptr(), &mut map, LINK_MAP) };
        (found != 0 && !map.is_null()).then_some(Self(map.cast()))
    }

    /// The object that contains this code.
    pub fn own() -> Option<Self> {
        Self::containing(Self::own as *const () as usize)
    }

    fn map(&self) -> &LinkMap {
        // SAFETY: the loader keeps it for as long as the object is loaded.
        unsafe { &*self.0 }
    }

    /// Empty for the executable.
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader gives every object a terminated name.
        unsafe { CStr::from_ptr(self.map().path) }
    }

    pub fn is_named(&self, prefix: &str) -> bool {
        is_named(self.path(), prefix)
    }

    /// The address of a function that this object itself exports, in any version.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        const FUNCTION: u8 = 2;
        let (symbols, names) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<c_char>(DT_STRTAB)?);
        let definition = |index: u32| {
            // SAFETY: the index is from the object's hash table, and its symbols' names are terminated.
            let (symbol, found) = unsafe {
                let symbol = &*symbols.add(index as usize);
                (symbol, CStr::from_ptr(names.add(symbol.st_name as usize)))
            };
            (found == name && symbol.st_shndx != 0 && symbol.st_info & 0xf == FUNCTION)
                .then(|| self.map().base + symbol.st_value as usize)
        };
        // SAFETY: each is the object's table of that kind, which the loader searches in the same way.
        unsafe {
            match self.table(DT_GNU_HASH) {
                Some(table) => search_gnu_hash(table, name, definition),
                // The older table's second word is the number of symbols.
                None => (0..*self.table::<u32>(DT_HASH)?.add(1)).find_map(definition),
            }
        }
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let LinkMap { base, dynamic, .. } = *self.map();
        // SAFETY: the section ends with tag 0, and nothing after that is read.
        let entries = (0..).map_while(|at| unsafe { dynamic.wrapping_add(at).as_ref() });
        let &[_, address] = entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
        // The loader has already added the base address, unless the dynamic section is read-only.
        Some((if address < base { base + address } else { address }) as *const T)
    }
}

/// Whether the last part of `path` begins with `prefix`.
pub fn is_named(path: &CStr, prefix: &str) -> bool {
    path.to_bytes()
        .rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|file| file.starts_with(prefix.as_bytes()))
}

/// Tries each symbol in the bucket of `name`.
///
/// # Safety
/// `table` is a 64-bit object's `DT_GNU_HASH` section.
unsafe fn search_gnu_hash(
    table: *const u32,
    name: &CStr,
    definition: impl Fn(u32) -> Option<usize>,
) -> Option<usize> {
    let hash =
        name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: four words come first, then a filter, the buckets, and a word for each hashed symbol.
    let word = |at: u32| unsafe { *table.add(at as usize) };
    let (bucket_count, first_symbol, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let mut index = word(buckets + hash.checked_rem(bucket_count)?);
    while index != 0 && index >= first_symbol {
        if let Some(address) = definition(index) {
            return Some(address);
        }
        // The lowest bit marks the last symbol of a bucket.
        if word(buckets + bucket_count + index - first_symbol) & 1 != 0 {
            break;
        }
        index += 1;
    }
    None
}
