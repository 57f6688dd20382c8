//! One module's debug information. A unit is read only when something in it is asked for.

mod locations;
mod scopes;

use std::collections::BTreeSet;
use std::ops::Range;

use gimli::{
    AttributeValue, DwAt, Dwarf, EndianSlice, LittleEndian, UnitHeader, UnitOffset, constants as dw,
};
use rustc_hash::FxHashMap;

pub use locations::Location;
pub use scopes::Line;

type Reader = EndianSlice<'static, LittleEndian>;
type Unit = gimli::Unit<Reader>;
type Entry = gimli::DebuggingInformationEntry<Reader>;

/// Where a debugging information entry is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id {
    unit: usize,
    offset: usize,
}

pub struct Die {
    pub id: Id,
    entry: Entry,
}

impl Die {
    pub fn tag(&self) -> gimli::DwTag {
        self.entry.tag()
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.has_attr(name)
    }

    pub fn number(&self, name: DwAt) -> Option<usize> {
        let number = match self.entry.attr_value_raw(name)? {
            AttributeValue::Sdata(number) => number as u64,
            // The tag of an enum can have 128 bits.
            AttributeValue::Data16(number) => number as u64,
            AttributeValue::Block(bytes) => u64::from_le_bytes(*bytes.slice().first_chunk()?),
            other => other.udata_value()?,
        };
        Some(number as usize)
    }
}

pub struct Debug {
    dwarf: Dwarf<Reader>,
    section: &'static [u8],
    headers: Vec<UnitHeader<Reader>>,
    /// The code of each unit, in order.
    code: Vec<(Range<u64>, usize)>,
    units: FxHashMap<usize, Option<Loaded>>,
    pub user_files: BTreeSet<String>,
    user_crates: BTreeSet<String>,
}

struct Loaded {
    unit: Unit,
    /// The namespaces and types, by the range of entries that each contains. An outer one comes first.
    containers: Vec<Range<usize>>,
    functions: Vec<usize>,
    /// The code of each function, in order. It is read when first needed.
    code: Option<Vec<(Range<u64>, usize)>>,
    /// The variables that lie outside any function's frame, perhaps.
    variables: Vec<usize>,
    /// Each row of the line table: its address, file and line. It is read when first needed.
    rows: Option<Vec<(u64, u64, u32)>>,
}

/// Whether a source file is the program's own.
pub fn is_users_file(path: &str) -> bool {
    const OTHERS: [&str; 10] = [
        "/rustc/",
        "/rust/deps/",
        "/lib/rustlib/",
        "/registry/src/",
        "/git/checkouts/",
        "/usr/include/",
        "/usr/lib/",
        "/include/c++/",
        "/usr/local/cuda",
        "site-packages/",
    ];
    // This crate may be a path dependency.
    let ours =
        env!("CARGO_MANIFEST_DIR").strip_suffix("crates/native").and_then(|top| path.strip_prefix(top));
    path.starts_with('/')
        && !OTHERS.iter().any(|part| path.contains(part))
        && !ours.is_some_and(|rest| rest.starts_with("src/") || rest.starts_with("crates/"))
}

impl Debug {
    pub fn new(section: &dyn Fn(&str) -> &'static [u8]) -> Self {
        let load = |id: gimli::SectionId| {
            Ok::<_, std::convert::Infallible>(Reader::new(section(id.name()), LittleEndian))
        };
        let Ok(dwarf) = Dwarf::load(load);
        let mut units = dwarf.units();
        let headers = std::iter::from_fn(|| units.next().ok()?).collect();
        let (code, units, user_files, user_crates) = Default::default();
        let mut debug =
            Self { dwarf, section: section(".debug_info"), headers, code, units, user_files, user_crates };
        let mut named = BTreeSet::new();
        for index in 0..debug.headers.len() {
            debug.survey(index, &mut named);
        }
        debug.code.sort_by_key(|(range, _)| range.start);
        debug
    }

    /// Notes a unit's code, and what of it is the user's. `named` are the crates whose names are known.
    fn survey(&mut self, index: usize, named: &mut BTreeSet<String>) -> Option<()> {
        let unit = self.dwarf.unit(self.headers[index]).ok()?;
        let mut ranges = self.dwarf.unit_ranges(&unit).ok()?;
        while let Ok(Some(range)) = ranges.next() {
            // The linker gives the code that it dropped the address 0.
            self.code.extend((range.begin != 0).then_some((range.begin..range.end, index)));
        }
        let name = unit.name?.to_string_lossy();
        let root = joined(&unit.comp_dir.unwrap_or(Reader::new(&[], LittleEndian)).to_string_lossy(), &name);
        is_users_file(&root).then_some(())?;
        let files = 0..=unit.line_program.as_ref()?.header().file_names().len() as u64;
        let files: Vec<_> = files
            .filter_map(|file| self.path(&unit, file))
            .filter(|path| is_users_file(path) && !path.contains("/@/"))
            .collect();
        let has_files = !files.is_empty();
        self.user_files.extend(files);
        // Rust's types do not say which file they are from, but functions do, and both are in their crate's namespace.
        let (root, _) = root.split_once("/@/").filter(|(root, _)| has_files && !named.contains(*root))?;
        let functions = self.load(index)?.functions.clone();
        let name = functions.into_iter().find_map(|offset| {
            let function = self.die(Id { unit: index, offset })?;
            let function = self.origin(function);
            self.file_of(&function, dw::DW_AT_decl_file).filter(|file| is_users_file(file))?;
            self.containers(function.id).into_iter().next()
        });
        self.user_crates.insert(name?);
        named.insert(root.into());
        Some(())
    }

    fn load(&mut self, index: usize) -> Option<&mut Loaded> {
        let header = *self.headers.get(index)?;
        self.units.entry(index).or_insert_with(|| list_entries(self.dwarf.unit(header).ok()?)).as_mut()
    }

    fn loaded(&self, index: usize) -> Option<&Loaded> {
        self.units.get(&index)?.as_ref()
    }

    fn unit_at(&self, offset: usize) -> Option<Id> {
        let start = |header: &UnitHeader<Reader>| header.offset().0;
        let unit = self.headers.partition_point(|header| start(header) <= offset).checked_sub(1)?;
        Some(Id { unit, offset: offset - start(&self.headers[unit]) })
    }

    pub fn die(&mut self, id: Id) -> Option<Die> {
        Some(Die { id, entry: self.load(id.unit)?.unit.entry(UnitOffset(id.offset)).ok()? })
    }

    pub fn children(&self, parent: &Die) -> Vec<Die> {
        let read = || {
            let mut entries =
                self.loaded(parent.id.unit)?.unit.entries_raw(Some(UnitOffset(parent.id.offset))).ok()?;
            let mut children = Vec::new();
            while !entries.is_empty() {
                if entries.next_depth() == 1 {
                    let (id, mut entry) =
                        (Id { offset: entries.next_offset().0, ..parent.id }, Entry::null());
                    if entries.read_entry(&mut entry).ok()? {
                        children.push(Die { id, entry });
                    }
                } else if let Some(abbreviation) = entries.read_abbreviation().ok()? {
                    entries.skip_attributes(abbreviation.attributes()).ok()?;
                }
                if entries.next_depth() <= 0 {
                    break;
                }
            }
            Some(children)
        };
        read().unwrap_or_default()
    }

    /// The entry that an attribute refers to.
    pub fn follow(&mut self, die: &Die, name: DwAt) -> Option<Die> {
        let id = match die.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Id { offset: offset.0, ..die.id },
            AttributeValue::DebugInfoRef(offset) => self.unit_at(offset.0)?,
            _ => return None,
        };
        self.die(id)
    }

    /// The declaration of a function or a variable, which has its name and its type.
    fn origin(&mut self, mut die: Die) -> Die {
        for name in [dw::DW_AT_abstract_origin, dw::DW_AT_specification] {
            die = self.follow(&die, name).unwrap_or(die);
        }
        die
    }

    pub fn name(&self, die: &Die) -> Option<String> {
        self.text(&self.loaded(die.id.unit)?.unit, die.entry.attr_value(dw::DW_AT_name)?)
    }

    fn text(&self, unit: &Unit, value: AttributeValue<Reader>) -> Option<String> {
        Some(self.dwarf.attr_string(unit, value).ok()?.to_string_lossy().into_owned())
    }

    /// The names of the namespaces and types around an entry, outermost first.
    pub fn containers(&mut self, id: Id) -> Vec<String> {
        let all = self.loaded(id.unit).map_or(&[][..], |loaded| &loaded.containers);
        let before = &all[..all.partition_point(|range| range.start < id.offset)];
        let around: Vec<_> =
            before.iter().filter(|range| id.offset < range.end).map(|range| range.start).collect();
        around
            .into_iter()
            .filter_map(|offset| self.die(Id { offset, ..id }).and_then(|die| self.name(&die)))
            .collect()
    }

    /// Whether a type is declared in the user's code. `top` is its outermost namespace.
    pub fn is_users_type(&self, die: &Die, top: &str) -> bool {
        self.file_of(die, dw::DW_AT_decl_file)
            .map_or_else(|| self.user_crates.contains(top), |file| is_users_file(&file))
    }

    fn file_of(&self, die: &Die, name: DwAt) -> Option<String> {
        self.path(&self.loaded(die.id.unit)?.unit, die.number(name)? as u64)
    }

    fn path(&self, unit: &Unit, index: u64) -> Option<String> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let folder = file.directory(header).and_then(|folder| self.text(unit, folder)).unwrap_or_default();
        let top = unit.comp_dir.map(|top| top.to_string_lossy()).unwrap_or_default();
        Some(joined(&top, &joined(&folder, &self.text(unit, file.path_name())?)))
    }
}

fn joined(folder: &str, path: &str) -> String {
    if path.starts_with('/') || folder.is_empty() { path.into() } else { format!("{folder}/{path}") }
}

fn list_entries(unit: Unit) -> Option<Loaded> {
    let (mut containers, mut functions, mut variables) = (Vec::<Range<usize>>::new(), Vec::new(), Vec::new());
    let (mut entries, mut open) = (unit.entries_raw(None).ok()?, Vec::<Option<usize>>::new());
    while !entries.is_empty() {
        let offset = entries.next_offset().0;
        let Some(abbreviation) = entries.read_abbreviation().ok()? else {
            if let Some(Some(closed)) = open.pop() {
                containers[closed].end = offset;
            }
            continue;
        };
        let attributes = abbreviation.attributes();
        let has = |name| attributes.iter().any(|attribute| attribute.name() == name);
        let mut container = None;
        match abbreviation.tag() {
            dw::DW_TAG_namespace
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_class_type
            | dw::DW_TAG_union_type => {
                container = Some(containers.len());
                containers.push(offset..offset);
            }
            dw::DW_TAG_subprogram if has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges) => functions.push(offset),
            dw::DW_TAG_variable if has(dw::DW_AT_location) => variables.push(offset),
            _ => {}
        }
        if abbreviation.has_children() {
            open.push(container);
        }
        entries.skip_attributes(attributes).ok()?;
    }
    Some(Loaded { unit, containers, functions, code: None, variables, rows: None })
}
