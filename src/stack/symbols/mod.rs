//! Function names and source lines for native return addresses.

mod table;

use std::fs::File;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolized, Symbolizer};
use memmap2::Mmap;

use super::Module;
use table::Tables;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    /// Demangled, with no hash.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// For each return address in `offsets`, the calls it stands for, innermost inlined call first. The list is
/// empty where nothing is known, or the module's file is gone or was rebuilt.
pub fn resolve(module: &Module, offsets: &[u64]) -> Vec<Vec<Symbol>> {
    // A return address may already belong to the next line, or the next function.
    let addresses: Vec<_> = offsets.iter().map(|offset| offset.saturating_sub(1)).collect();
    let mut found = vec![Vec::new(); offsets.len()];
    let Some(file) = (!offsets.is_empty()).then(|| open(module)).flatten() else { return found };
    let Some(tables) = Tables::parse(&file) else { return found };

    // Where they are installed, the C library's lines take longer to unpack than all else, and are never a site.
    let name = module.path.rsplit('/').next().unwrap_or_default();
    let is_c_library = name.starts_with("libc.so") || name.starts_with("ld-linux");
    if !is_c_library
        && [".debug_info", ".zdebug_info", ".gnu_debuglink"].iter().any(|name| tables.has_section(name))
    {
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        let source = Source::Elf(Elf::new(&module.path));
        for (found, &address) in found.iter_mut().zip(&addresses) {
            match symbolizer.symbolize_single(&source, Input::VirtOffset(address)) {
                Ok(Symbolized::Sym(symbol)) => *found = calls(&symbol),
                Ok(Symbolized::Unknown(_)) => {}
                // Debug information that cannot be read still leaves the symbol table.
                Err(_) => break,
            }
        }
    }
    if found.iter().any(Vec::is_empty) {
        for (found, name) in
            found.iter_mut().zip(tables.names(&addresses)).filter(|(found, _)| found.is_empty())
        {
            found.extend(name.map(|function| Symbol { function, ..Symbol::default() }));
        }
    }
    found
}

fn open(module: &Module) -> Option<Mmap> {
    let file = is_unchanged(module).then(|| File::open(&module.path).ok())??;
    // SAFETY: linkers replace a file and do not write into it, and the mapping is only read.
    unsafe { Mmap::map(&file) }.ok()
}

fn is_unchanged(module: &Module) -> bool {
    // The path comes from a capture, and opening a pipe would block.
    std::fs::metadata(&module.path).is_ok_and(|file| file.is_file())
        && blazesym::helper::read_elf_build_id(&module.path)
            .is_ok_and(|id| hex(id.as_deref().unwrap_or_default()) == module.build_id)
}

fn calls(found: &Sym<'_>) -> Vec<Symbol> {
    let symbol = |name: &str, place: Option<&CodeInfo<'_>>| Symbol {
        function: name.to_owned(),
        file: place.map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).filter(|&line| line != 0),
    };
    let inlined = found.inlined.iter().rev().map(|call| symbol(&call.name, call.code_info.as_ref()));
    inlined.chain([symbol(&found.name, found.code_info.as_deref())]).collect()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
