//! Types, reduced to the parts that may lead to a block.
//!
//! A path shows the fields of the user's types and the entries of collections. It leaves out the insides of a
//! library's types, such as `Arc`, `Option` or `Tensor`.

use std::sync::Arc;

use gimli::constants as dw;
use rustc_hash::FxHashMap;
use vramtrace_capture::Step;

use crate::dwarf::{Debug, Die, Id};
use crate::memory::WORD;
use crate::module::{ModuleId, Modules};

pub type TypeId = u32;
pub type LabelId = u32;

/// The labels that every picture has. A field's comes after them.
pub const NO_STEP: LabelId = 0;
pub const ITEM: LabelId = 1;
pub const FIXED_ITEM: LabelId = 2;
pub const GRAPH: LabelId = 3;
/// A pointer whose target is scanned, although its type may lead the same way and name it.
pub const UNTYPED: LabelId = 4;

/// The field by which a tensor keeps those that it was computed from.
const GRAPHS: [&str; 1] = ["candle_core::op::BackpropOp"];
/// Collections whose nodes are scanned and not read by type.
const SCANNED_COLLECTIONS: [&str; 14] = [
    "alloc::collections::btree::map::BTreeMap<",
    "alloc::collections::linked_list::LinkedList<",
    "std::sync::mpsc::Receiver<",
    "std::map<",
    "std::multimap<",
    "std::set<",
    "std::multiset<",
    "std::unordered_map<",
    "std::unordered_multimap<",
    "std::unordered_set<",
    "std::unordered_multiset<",
    "std::list<",
    "std::forward_list<",
    "std::deque<",
];
/// References that keep nothing alive.
const WEAK: [&str; 3] = ["alloc::sync::Weak<", "alloc::rc::Weak<", "std::weak_ptr<"];
const DEEPEST: usize = 64;

#[derive(Clone)]
pub struct Part {
    pub offset: usize,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    /// An integer, which may be a block's address.
    Integer,
    /// A pointer that owns its target, or one that only borrows it.
    Pointer {
        target: TypeId,
        owns: bool,
    },
    /// A pointer whose type does not tell all that lies behind it.
    Opaque,
    /// A value that has a step of its own.
    Member {
        label: LabelId,
        of: TypeId,
    },
    /// A collection whose layout is not known, of this size.
    Scanned(usize),
    Entries {
        layout: Layout,
        of: TypeId,
    },
    /// A Rust enum. The case with no tag is for all other tags.
    Cases {
        tag_offset: usize,
        tag_size: usize,
        cases: Arc<[(Option<usize>, Vec<Part>)]>,
    },
}

/// How a collection keeps its entries. Each number but `Inline`'s is a field's offset.
#[derive(Clone, Copy)]
pub enum Layout {
    Inline {
        count: usize,
    },
    Counted {
        start: usize,
        count: usize,
    },
    Bounded {
        start: usize,
        end: usize,
    },
    Ring {
        start: usize,
        head: usize,
        count: usize,
        capacity: usize,
    },
    /// hashbrown's table, with its entries in reverse below a byte for each.
    Table {
        control: usize,
        mask: usize,
    },
}

struct Type {
    module: ModuleId,
    id: Id,
    size: usize,
    parts: Option<Arc<[Part]>>,
}

pub struct Types {
    list: Vec<Type>,
    by_place: FxHashMap<(ModuleId, Id), Option<TypeId>>,
    /// Each unit describes a type again.
    by_name: FxHashMap<(String, usize), TypeId>,
    /// Each label's step, and the type whose field it is.
    pub labels: Vec<(Option<Step>, TypeId)>,
    depth: usize,
}

impl Default for Types {
    fn default() -> Self {
        let steps = [None, Some(Step::Item), Some(Step::FixedItem), Some(Step::Graph), None];
        let (list, by_place, by_name) = Default::default();
        Self { list, by_place, by_name, labels: steps.map(|step| (step, 0)).into(), depth: 0 }
    }
}

impl Types {
    pub fn size(&self, id: TypeId) -> usize {
        self.list[id as usize].size
    }

    pub fn parts(&mut self, id: TypeId, modules: &mut Modules) -> Arc<[Part]> {
        let own = &self.list[id as usize];
        own.parts.clone().unwrap_or_else(|| {
            let module = self.list[id as usize].module;
            Reader { types: self, module, debug: modules.list[module].debug() }.parts(id)
        })
    }

    pub fn of(&mut self, module: ModuleId, id: Id, modules: &mut Modules) -> Option<TypeId> {
        let debug = modules.list[module].debug();
        let die = debug.die(id)?;
        Reader { types: self, module, debug }.intern(die)
    }
}

struct Reader<'a> {
    types: &'a mut Types,
    module: ModuleId,
    debug: &'a mut Debug,
}

fn part(offset: usize, kind: Kind) -> Vec<Part> {
    vec![Part { offset, kind }]
}

impl Reader<'_> {
    /// Without typedefs and qualifiers.
    fn plain(&mut self, mut die: Die) -> Option<Die> {
        for _ in 0..DEEPEST {
            match die.tag() {
                dw::DW_TAG_typedef
                | dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type => die = self.debug.follow(&die, dw::DW_AT_type)?,
                _ => return Some(die),
            }
        }
        None
    }

    fn type_die(&mut self, die: &Die) -> Option<Die> {
        let inner = self.debug.follow(die, dw::DW_AT_type)?;
        self.plain(inner)
    }

    fn type_of(&mut self, die: &Die) -> Option<TypeId> {
        let inner = self.debug.follow(die, dw::DW_AT_type)?;
        self.intern(inner)
    }

    /// With its namespaces, less the inline ones of C++ libraries.
    fn full_name(&mut self, die: &Die) -> Option<String> {
        let (name, mut path) = (self.debug.name(die)?, self.debug.containers(die.id));
        path.retain(|part| !["__cxx11", "__1"].contains(&part.as_str()));
        path.push(name);
        Some(path.join("::"))
    }

    fn intern(&mut self, die: Die) -> Option<TypeId> {
        let place = (self.module, die.id);
        if let Some(&known) = self.types.by_place.get(&place) {
            return known;
        }
        // An array that contains itself is bad debug information, and ends here.
        self.types.by_place.insert(place, None);
        let die = self.plain(die)?;
        let size = match die.tag() {
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => WORD,
            dw::DW_TAG_array_type => {
                self.type_of(&die).map(|of| self.types.size(of))?.checked_mul(self.count(&die))?
            }
            _ => die.number(dw::DW_AT_byte_size).unwrap_or(0),
        };
        let new = self.types.list.len() as TypeId;
        let name = self.full_name(&die);
        let id = name.map_or(new, |name| *self.types.by_name.entry((name, size)).or_insert(new));
        if id == new {
            self.types.list.push(Type { module: self.module, id: die.id, size, parts: None });
        }
        self.types.by_place.insert(place, Some(id));
        Some(id)
    }

    fn count(&self, array: &Die) -> usize {
        let length = |range: &Die| {
            range.number(dw::DW_AT_count).or_else(|| range.number(dw::DW_AT_upper_bound)?.checked_add(1))
        };
        self.debug
            .children(array)
            .iter()
            .map(|range| length(range).unwrap_or(0))
            .fold(1, usize::saturating_mul)
    }

    fn parts(&mut self, id: TypeId) -> Arc<[Part]> {
        let own = &self.types.list[id as usize];
        if let Some(parts) = &own.parts {
            return parts.clone();
        }
        // A type that another module described first is read from there, when a value of it is met.
        if own.module != self.module || self.types.depth == DEEPEST {
            return part(0, Kind::Member { label: NO_STEP, of: id }).into();
        }
        let place = own.id;
        self.types.depth += 1;
        let parts: Arc<[Part]> =
            self.debug.die(place).and_then(|die| self.read(id, &die)).unwrap_or_default().into();
        self.types.depth -= 1;
        self.types.list[id as usize].parts = Some(parts.clone());
        parts
    }

    fn read(&mut self, id: TypeId, die: &Die) -> Option<Vec<Part>> {
        match die.tag() {
            dw::DW_TAG_base_type => {
                let is_float = die.number(dw::DW_AT_encoding) == Some(dw::DW_ATE_float.0.into());
                (self.types.size(id) == WORD && !is_float).then(|| part(0, Kind::Integer))
            }
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                self.pointer(die)
            }
            dw::DW_TAG_array_type => {
                let (layout, of) = (Layout::Inline { count: self.count(die) }, self.type_of(die)?);
                (!self.parts(of).is_empty()).then(|| part(0, Kind::Entries { layout, of }))
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                self.structure(id, die)
            }
            _ => None,
        }
    }

    fn pointer(&mut self, die: &Die) -> Option<Vec<Part>> {
        let Some(target) = self.type_die(die) else { return Some(part(0, Kind::Opaque)) };
        let target_name = self.debug.name(&target).unwrap_or_default();
        // The driver's handles lead to its tables, which name every block.
        if target_name.starts_with("CU") && target_name.ends_with("_st")
            || target.tag() == dw::DW_TAG_subroutine_type
        {
            return None;
        }
        let rust_name = self.debug.name(die);
        let owns = die.tag() == dw::DW_TAG_pointer_type
            && !rust_name.as_ref().is_some_and(|name| name.starts_with('&'));
        let target = self.intern(target).filter(|&target| self.types.size(target) >= WORD);
        let mut parts = target.map(|target| part(0, Kind::Pointer { target, owns })).unwrap_or_default();
        // A C++ pointer may be to an array, or to a base class.
        if target.is_none() || rust_name.is_none() {
            parts.extend(part(0, Kind::Opaque));
        }
        Some(parts)
    }

    fn structure(&mut self, id: TypeId, die: &Die) -> Option<Vec<Part>> {
        let name = self.full_name(die).unwrap_or_default();
        let is_in = |names: &[&str]| names.iter().any(|known| name.starts_with(known));
        if is_in(&WEAK) || is_in(&["vramtrace::"]) && !is_in(&["vramtrace::allocator::api::"]) {
            return None;
        }
        if is_in(&["&"]) {
            return Some(part(0, Kind::Opaque));
        }
        if is_in(&SCANNED_COLLECTIONS) {
            return Some(part(0, Kind::Scanned(self.types.size(id))));
        }
        if let Some((layout, of)) = self.collection(&name, die) {
            return Some(part(0, Kind::Entries { layout, of }));
        }
        if is_in(&GRAPHS) {
            let of = self
                .debug
                .children(die)
                .iter()
                .find(|child| child.tag() == dw::DW_TAG_member)
                .and_then(|only| self.type_of(only))?;
            return Some(part(0, Kind::Member { label: GRAPH, of }));
        }
        let is_users = self.debug.is_users_type(die, name.split("::").next().unwrap_or_default());
        Some(self.members(id, die, is_users))
    }

    fn members(&mut self, id: TypeId, die: &Die, is_users: bool) -> Vec<Part> {
        let mut parts = Vec::new();
        for child in self.debug.children(die) {
            if child.tag() == dw::DW_TAG_variant_part {
                parts.extend(self.cases(id, &child).into_iter().flatten());
                continue;
            }
            let Some((offset, of)) =
                offset_of(&child).and_then(|offset| Some((offset, self.type_of(&child)?)))
            else {
                continue;
            };
            let inner = self.parts(of);
            // The compiler's own fields, such as a tuple's, begin with two underscores.
            let name = self
                .debug
                .name(&child)
                .filter(|name| is_users && !name.starts_with("__") && die.tag() != dw::DW_TAG_variant);
            match name.filter(|_| !inner.is_empty()) {
                Some(name) => {
                    let label = self.types.labels.len() as LabelId;
                    let name = name.strip_prefix("_ref__").unwrap_or(&name).into();
                    self.types.labels.push((Some(Step::Attribute(name)), id));
                    parts.extend(part(offset, Kind::Member { label, of }));
                }
                None => {
                    parts.extend(inner.iter().map(|part| Part {
                        offset: offset.wrapping_add(part.offset),
                        kind: part.kind.clone(),
                    }))
                }
            }
        }
        parts
    }

    fn cases(&mut self, id: TypeId, die: &Die) -> Option<Vec<Part>> {
        let variants = self.debug.children(die).into_iter().filter(|child| child.tag() == dw::DW_TAG_variant);
        let cases: Arc<[_]> = variants
            .map(|case| (case.number(dw::DW_AT_discr_value), self.members(id, &case, false)))
            .collect();
        cases.iter().find(|(_, parts)| !parts.is_empty())?;
        let Some(tag) = self.debug.follow(die, dw::DW_AT_discr) else { return Some(cases[0].1.clone()) };
        let (tag_offset, tag_size) = (offset_of(&tag)?, self.type_of(&tag).map(|tag| self.types.size(tag))?);
        Some(part(0, Kind::Cases { tag_offset, tag_size: tag_size.clamp(1, WORD), cases }))
    }

    /// `None` too if the fields are not as expected. The collection is then scanned.
    fn collection(&mut self, name: &str, die: &Die) -> Option<(Layout, TypeId)> {
        let mut at = |field| self.field(die, field, 0).map(|(offset, _)| offset);
        let (layout, pointer) = match name.split_once('<')? {
            ("alloc::vec::Vec", _) => (Layout::Counted { start: at("ptr")?, count: at("len")? }, None),
            ("alloc::collections::vec_deque::VecDeque", _) => (
                Layout::Ring {
                    start: at("ptr")?,
                    head: at("head")?,
                    count: at("len")?,
                    capacity: at("cap")?,
                },
                None,
            ),
            ("hashbrown::raw::RawTable", _) => {
                (Layout::Table { control: at("ctrl")?, mask: at("bucket_mask")? }, None)
            }
            ("alloc::boxed::Box", inner) if inner.starts_with('[') => {
                (Layout::Counted { start: at("data_ptr")?, count: at("length")? }, Some("data_ptr"))
            }
            ("std::vector", _) => {
                (Layout::Bounded { start: at("_M_start")?, end: at("_M_finish")? }, Some("_M_start"))
            }
            _ => return None,
        };
        let typed = match pointer {
            Some(pointer) => self.field(die, pointer, 0)?.1,
            None => self
                .debug
                .children(die)
                .into_iter()
                .find(|child| child.tag() == dw::DW_TAG_template_type_parameter)?,
        };
        Some((layout, self.type_of(&typed)?))
    }

    /// The offset and the type of a field, which may be one of a member's or a base's.
    fn field(&mut self, die: &Die, name: &str, depth: usize) -> Option<(usize, Die)> {
        self.debug.children(die).iter().find_map(|child| {
            let (offset, inner) = (offset_of(child)?, self.type_die(child)?);
            if self.debug.name(child).as_deref() == Some(name) {
                return Some((offset, inner));
            }
            let (further, found) = (depth < 4).then(|| self.field(&inner, name, depth + 1))??;
            Some((offset.wrapping_add(further), found))
        })
    }
}

/// For a field or a base class that lies in each value.
fn offset_of(die: &Die) -> Option<usize> {
    let is_own = matches!(die.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
        && ![dw::DW_AT_declaration, dw::DW_AT_bit_size, dw::DW_AT_virtuality]
            .into_iter()
            .any(|name| die.has(name));
    is_own.then(|| die.number(dw::DW_AT_data_member_location).unwrap_or(0))
}
