//! Source lines and inlined calls, from DWARF.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{DwarfPackage, DwarfPackageSections, DwarfSections, EndianSlice, NativeEndian, SectionId};

use super::elf::{self, Elf};

pub type Reader<'a> = EndianSlice<'a, NativeEndian>;

/// A call in the debug information. Its function's name may be mangled, or missing.
pub struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Runs `read` on the debug information of the file at `path`, wherever that is kept.
pub fn with_dwarf<T>(
    program: &Elf<'_>,
    path: &Path,
    read: impl for<'a> FnOnce(gimli::Dwarf<Reader<'a>>, Option<DwarfPackage<Reader<'a>>>) -> Option<T>,
) -> Option<T> {
    let separate = if program.has_debug_info() { None } else { Some(program.separate_debug_file(path)?) };
    let (debug_path, debug_file) =
        separate.as_ref().map_or((path, program.file), |(path, file)| (path, file));
    let debug = Elf::parse(debug_file)?;
    let shared_file = debug.shared_debug_file(debug_path);
    let shared = shared_file.as_deref().and_then(Elf::parse);
    let mut package_path = path.as_os_str().to_owned();
    package_path.push(".dwp");
    let package_file = elf::map(package_path.as_ref());
    let package = package_file.as_deref().and_then(Elf::parse);

    let own = DwarfSections::load(|id| section(&debug, Some(id.name()))).ok()?;
    let shared = shared.and_then(|elf| DwarfSections::load(|id| section(&elf, Some(id.name()))).ok());
    let package =
        package.and_then(|elf| DwarfPackageSections::load(|id: SectionId| section(&elf, id.dwo_name())).ok());
    let package = package.as_ref().and_then(|it| it.borrow(|bytes| reader(bytes), reader(&[])).ok());
    read(own.borrow_with_sup(shared.as_ref(), |bytes| reader(bytes)), package)
}

fn section<'a>(elf: &Elf<'a>, name: Option<&str>) -> gimli::Result<Cow<'a, [u8]>> {
    Ok(name.and_then(|name| elf.section(name)).unwrap_or_default())
}

fn reader(bytes: &[u8]) -> Reader<'_> {
    EndianSlice::new(bytes, NativeEndian)
}

/// For each address, its calls, innermost first. `None` if the debug information is missing or cannot be read.
pub fn find(program: &Elf<'_>, path: &Path, addresses: &[u64]) -> Option<Vec<Vec<Line>>> {
    with_dwarf(program, path, |dwarf, package| {
        let context = Context::from_dwarf(dwarf).ok()?;
        let calls = |&address| calls_at(&context, package.as_ref(), address).unwrap_or_default();
        Some(addresses.iter().map(calls).collect())
    })
}

fn calls_at<'a>(
    context: &Context<Reader<'a>>,
    package: Option<&DwarfPackage<Reader<'a>>>,
    address: u64,
) -> gimli::Result<Vec<Line>> {
    let mut lookup = context.find_frames(address);
    let mut frames = loop {
        match lookup {
            LookupResult::Output(frames) => break frames?,
            LookupResult::Load { load, continuation } => {
                let unit = package.and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
                lookup = continuation.resume(unit.map(Arc::new));
            }
        }
    };
    let mut calls = Vec::new();
    while let Some(frame) = frames.next()? {
        calls.push(Line {
            function: frame.function.map(|function| function.name.to_string_lossy().into_owned()),
            file: frame.location.as_ref().and_then(|place| place.file).map(str::to_owned),
            line: frame.location.and_then(|place| place.line).filter(|&line| line != 0),
        });
    }
    Ok(calls)
}
