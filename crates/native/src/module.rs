//! The files that the program's code was loaded from.
//!
//! They are mapped again for our own use, so a library that another thread unloads cannot fault a read.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use memmap2::{Mmap, UncheckedAdvice};
use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

use crate::dwarf::Debug;
use crate::maps::{Mapping, Maps};
use crate::room;

type Elf = FileHeader64<Endianness>;
const ENDIAN: Endianness = Endianness::Little;

pub type ModuleId = usize;

#[derive(Default)]
pub struct Modules {
    pub list: Vec<Module>,
    /// By inode and address of the code. `None` for a file that cannot be read.
    known: Vec<((u64, usize), Option<ModuleId>)>,
}

pub struct Module {
    file: &'static Mmap,
    sections: SectionTable<'static, Elf>,
    /// An address in memory less the same address in the file.
    pub bias: usize,
    path: String,
    inode: u64,
    pub built: Option<SystemTime>,
    /// It is the shim, the driver or an installed library, whose variables are not the user's to change.
    pub is_installed: bool,
    /// The size of its thread-local variables.
    pub thread_local_size: usize,
    debug: Option<Debug>,
    symbols: Option<Vec<Symbol>>,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    /// In the file; for a thread-local, in its thread's block.
    pub address: usize,
    pub size: usize,
    pub kind: SymbolKind,
    pub mangled: &'static [u8],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    Function,
    Variable,
    ThreadLocal,
}

impl Symbol {
    /// With its namespaces, and with no hash or parameters.
    pub fn name(&self) -> String {
        let name = String::from_utf8_lossy(self.mangled);
        if let Ok(rust) = rustc_demangle::try_demangle(&name) {
            return format!("{rust:#}");
        }
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let cpp = || cpp_demangle::Symbol::new(self.mangled).ok()?.demangle_with_options(&options).ok();
        name.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| name.into_owned())
    }
}

impl Modules {
    /// The module whose code is at an address.
    pub fn at(&mut self, address: usize, maps: &Maps) -> Option<ModuleId> {
        let mapping = maps.at(address).filter(|mapping| mapping.is_code && mapping.inode != 0)?;
        let key = (mapping.inode, mapping.range.start);
        if let Some(&(_, id)) = self.known.iter().find(|(known, _)| *known == key) {
            return id;
        }
        let id = Module::open(mapping).map(|module| {
            self.list.push(module);
            self.list.len() - 1
        });
        self.known.push((key, id));
        id
    }

    /// Whether a file has been written over, as a plug-in may be once it is unloaded. Our mapping of it could then fault.
    pub fn is_outdated(&self) -> bool {
        self.list.iter().any(|module| {
            std::fs::metadata(&module.path).is_ok_and(|file| {
                file.ino() == module.inode
                    && (file.len() != module.file.len() as u64 || file.modified().ok() != module.built)
            })
        })
    }

    /// Takes the pages that were read out of the process's resident memory.
    pub fn release_pages(&self) {
        for module in &self.list {
            // SAFETY: the mapping is of a file and is never written, so its pages read the same afterwards.
            let _ = unsafe { module.file.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

/// Whether a file is the shim, the simulated GPU or NVIDIA's driver.
pub fn is_allocator(path: &str) -> bool {
    ["libvramtrace", "libcuda"].iter().any(|name| vramtrace_capture::file_name(path).starts_with(name))
}

impl Module {
    fn open(mapping: &Mapping) -> Option<Self> {
        // A program that has been rebuilt since it started is still there under the second name.
        let is_loaded = |path: &&str| {
            std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.ino() == mapping.inode)
        };
        let file = File::open([&mapping.path, "/proc/self/exe"].into_iter().find(is_loaded)?).ok()?;
        let built = file.metadata().ok().filter(|file| room::may_map(file.len()))?.modified().ok();
        // SAFETY: the mapping is only read. A program cannot survive a change to code that it has loaded either, and
        // each picture begins by asking `is_outdated`.
        let file: &'static Mmap = Box::leak(Box::new(unsafe { Mmap::map(&file) }.ok()?));
        let header = Elf::parse(&file[..]).ok().filter(|header| header.is_little_endian())?;
        let segments = header.program_headers(ENDIAN, &file[..]).ok()?;
        let code = segments.iter().find(|segment| {
            let (start, size) = segment.file_range(ENDIAN);
            segment.p_type(ENDIAN) == elf::PT_LOAD
                && segment.p_flags(ENDIAN).contains(elf::PF_X)
                && (start & !0xfff..start + size).contains(&(mapping.offset as u64))
        })?;
        let in_file = code.p_vaddr(ENDIAN).wrapping_sub(code.p_offset(ENDIAN)) as usize;
        let thread_locals = segments.iter().find(|segment| segment.p_type(ENDIAN) == elf::PT_TLS);
        let path = &mapping.path;
        Some(Self {
            file,
            sections: header.sections(ENDIAN, &file[..]).ok()?,
            bias: mapping.range.start.wrapping_sub(mapping.offset).wrapping_sub(in_file),
            path: path.clone(),
            inode: mapping.inode,
            built,
            is_installed: is_allocator(path)
                || ["/usr/lib", "/lib", "/usr/local/cuda"].iter().any(|top| path.starts_with(top))
                || path.contains("site-packages/"),
            thread_local_size: thread_locals.map_or(0, |segment| {
                segment.p_memsz(ENDIAN).next_multiple_of(segment.p_align(ENDIAN).max(1)) as usize
            }),
            debug: None,
            symbols: None,
        })
    }

    /// A section's address in the file, and its contents.
    pub fn section(&self, name: &str) -> Option<(u64, &'static [u8])> {
        let (_, section) = self.sections.section_by_name(ENDIAN, name.as_bytes())?;
        let contents = section.data(ENDIAN, &self.file[..]).ok()?;
        (!section.sh_flags(ENDIAN).contains(elf::SHF_COMPRESSED)).then(|| (section.sh_addr(ENDIAN), contents))
    }

    pub fn debug(&mut self) -> &mut Debug {
        let debug = self.debug.take().unwrap_or_else(|| {
            Debug::new(&|name| {
                self.section(name).filter(|_| !self.is_installed).map_or(&[], |(_, contents)| contents)
            })
        });
        self.debug.insert(debug)
    }

    /// By kind and address. A stripped or an installed module has none.
    pub fn symbols(&mut self) -> &[Symbol] {
        let table = || self.sections.symbols(ENDIAN, &self.file[..], elf::SHT_SYMTAB).ok();
        self.symbols.get_or_insert_with(|| {
            let Some(table) = table().filter(|_| !self.is_installed) else { return Vec::new() };
            let mut symbols = Vec::new();
            for symbol in table.iter().filter(|symbol| symbol.st_size(ENDIAN) > 0) {
                let kind = match symbol.st_type() {
                    elf::STT_FUNC => SymbolKind::Function,
                    elf::STT_OBJECT => SymbolKind::Variable,
                    elf::STT_TLS => SymbolKind::ThreadLocal,
                    _ => continue,
                };
                let (address, size) = (symbol.st_value(ENDIAN) as usize, symbol.st_size(ENDIAN) as usize);
                let mangled = table.symbol_name(ENDIAN, symbol).unwrap_or_default();
                symbols.push(Symbol { address, size, kind, mangled });
            }
            symbols.sort_by_key(|symbol| (symbol.kind, symbol.address));
            symbols
        })
    }

    /// The function around an address in the file.
    pub fn function_at(&mut self, address: usize) -> Option<Symbol> {
        let symbols = self.symbols();
        let after = symbols
            .partition_point(|symbol| (symbol.kind, symbol.address) <= (SymbolKind::Function, address));
        symbols[..after].last().copied().filter(|symbol| address - symbol.address < symbol.size)
    }

    pub fn code_of(&self, function: &Symbol) -> Option<&'static [u8]> {
        let (start, text) = self.section(".text")?;
        text.get(function.address.checked_sub(start as usize)?..)?.get(..function.size)
    }
}
