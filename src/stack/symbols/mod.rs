//! Function names and source lines for native return addresses.

mod elf;
mod lines;
mod table;

use std::path::Path;

use super::Module;
use elf::Elf;
pub(super) use elf::hex;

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
    let path = Path::new(&module.path);
    let file = (!offsets.is_empty()).then(|| elf::map(path)).flatten();
    let Some(elf) = file.as_deref().and_then(Elf::parse).filter(|elf| elf.build_id() == module.build_id)
    else {
        return vec![Vec::new(); offsets.len()];
    };

    // Skip the C library's debug information. It is slow to unpack, and its lines are never the user's.
    let name = module.path.rsplit('/').next().unwrap_or_default();
    let is_c_library = name.starts_with("libc.so") || name.starts_with("ld-linux");
    let lines = if is_c_library { None } else { lines::find(&elf, path, &addresses) };
    let mut lines = lines.unwrap_or_default().into_iter();
    table::names(&elf, &addresses).map(|name| calls(lines.next().unwrap_or_default(), name)).collect()
}

/// `in_table` is the symbol table's name for the outermost call, for where the debug information has none.
fn calls(lines: Vec<lines::Line>, in_table: Option<&[u8]>) -> Vec<Symbol> {
    let in_table = || in_table.map(|name| demangle(&String::from_utf8_lossy(name)));
    if lines.is_empty() {
        return in_table().map(|function| Symbol { function, ..Symbol::default() }).into_iter().collect();
    }
    let symbol = |lines::Line { function, file, line }| {
        let function = function.as_deref().map(demangle).or_else(in_table).unwrap_or_default();
        Symbol { function, file, line }
    };
    lines.into_iter().map(symbol).collect()
}

fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // A plain C name such as `f` would be read as a C++ type.
    let cpp = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    cpp.flatten().unwrap_or_else(|| name.to_owned())
}
