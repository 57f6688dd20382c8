//! Function names from a symbol table, in one pass over it.
//!
//! libtorch has half a million symbols and no debug information. Sorting them, as a general symboliser does,
//! would be most of the time that a report takes.

use object::elf::{FileHeader64, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, SectionTable, Sym};
use object::{Endianness, SymbolIndex};

type Elf = FileHeader64<Endianness>;

pub(super) struct Tables<'a> {
    file: &'a [u8],
    endian: Endianness,
    sections: SectionTable<'a, Elf>,
}

impl<'a> Tables<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let header = Elf::parse(file).ok()?;
        let endian = header.endian().ok()?;
        Some(Self { file, endian, sections: header.sections(endian, file).ok()? })
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.sections.section_by_name(self.endian, name.as_bytes()).is_some()
    }

    /// The function that holds each address.
    pub fn names(&self, addresses: &[u64]) -> Vec<Option<String>> {
        let mut names = vec![None; addresses.len()];
        let table =
            |kind| self.sections.symbols(self.endian, self.file, kind).ok().filter(|it| !it.is_empty());
        let Some(table) = table(SHT_SYMTAB).or_else(|| table(SHT_DYNSYM)) else { return names };

        let mut wanted: Vec<(u64, usize)> = addresses.iter().copied().zip(0..).collect();
        wanted.sort_unstable();
        let mut found: Vec<Option<SymbolIndex>> = vec![None; addresses.len()];
        for (index, symbol) in table.enumerate().filter(|(_, symbol)| symbol.st_type() == STT_FUNC) {
            let (start, size) = (symbol.st_value(self.endian), symbol.st_size(self.endian));
            let first = wanted.partition_point(|&(address, _)| address < start);
            for &(_, place) in wanted[first..].iter().take_while(|&&(address, _)| address - start < size) {
                // Of several names the last is kept: global symbols follow local ones.
                found[place] = Some(index);
            }
        }
        for (name, index) in names.iter_mut().zip(found) {
            let raw = index.and_then(|index| table.symbol_name(self.endian, table.symbol(index).ok()?).ok());
            *name = raw.map(|raw| demangle(&String::from_utf8_lossy(raw)));
        }
        names
    }
}

fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // A plain C name such as `f` would be read as a C++ type.
    let cpp = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    cpp.flatten().unwrap_or_else(|| name.to_owned())
}
