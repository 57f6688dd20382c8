//! Function names from a symbol table, in one pass over it.
//!
//! libtorch has half a million symbols and no debug information. Sorting them, as a general symboliser does,
//! would be most of the time that a report takes.

use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use object::read::elf::Sym;

use super::elf::Elf;

/// The mangled name of the function that holds each address.
pub fn names<'a>(elf: &Elf<'a>, addresses: &[u64]) -> impl Iterator<Item = Option<&'a [u8]>> + use<'a> {
    let mut names = vec![None; addresses.len()];
    let table = |kind| elf.sections.symbols(elf.endian, elf.file, kind).ok().filter(|it| !it.is_empty());
    let Some(table) = table(SHT_SYMTAB).or_else(|| table(SHT_DYNSYM)) else { return names.into_iter() };

    let mut wanted: Vec<(u64, usize)> = addresses.iter().copied().zip(0..).collect();
    wanted.sort_unstable();
    for symbol in table.iter().filter(|symbol| symbol.st_type() == STT_FUNC) {
        let (start, size) = (symbol.st_value(elf.endian), symbol.st_size(elf.endian));
        let first = wanted.partition_point(|&(address, _)| address < start);
        for &(_, place) in wanted[first..].iter().take_while(|&&(address, _)| address - start < size) {
            // Of several names the last is kept: global symbols follow local ones.
            names[place] = table.symbol_name(elf.endian, symbol).ok();
        }
    }
    names.into_iter()
}
