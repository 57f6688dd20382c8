//! Function names and source lines for native return addresses.

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolized, Symbolizer};

use super::Module;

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
    if offsets.is_empty() || !is_unchanged(module) {
        return vec![Vec::new(); offsets.len()];
    }
    let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
    let source = Source::Elf(Elf::new(&module.path));
    let mut names_only = Elf::new(&module.path);
    names_only.debug_syms = false;
    let names_only = Source::Elf(names_only);
    let resolve_one = |&offset: &u64| {
        // A return address may already belong to the next line, or the next function.
        let call = Input::VirtOffset(offset.saturating_sub(1));
        // Debug information that cannot be read still leaves the symbol table.
        match symbolizer
            .symbolize_single(&source, call)
            .or_else(|_| symbolizer.symbolize_single(&names_only, call))
        {
            Ok(Symbolized::Sym(found)) => calls(&found),
            _ => Vec::new(),
        }
    };
    offsets.iter().map(resolve_one).collect()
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
