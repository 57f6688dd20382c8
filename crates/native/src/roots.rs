//! Where references begin: variables, statics, and the words of frames that have no name.

use std::ops::Range;

use rustc_hash::FxHashSet;
use vramtrace_capture::Root;
use vramtrace_holders::{Rank, RootReference};

use crate::dwarf::Location;
use crate::graph::Graph;
use crate::maps::Maps;
use crate::memory::{Memory, WORD, is_pointer};
use crate::module::{ModuleId, Modules, Symbol, SymbolKind, is_allocator};
use crate::slots::Slot;
use crate::threads::{BP, Frame, Registers, SP};
use crate::types::{TypeId, Types};

/// A scan of a variable counts for less than a way through its type, and a word with no name for less again.
const SCANNED_COST: u32 = 1 << 10;
const UNNAMED_COST: u32 = 1 << 11;
/// Of a larger frame or static only so much is looked at without its type.
const MOST_WORDS: usize = 1 << 15;
const LIBRARIES: [&str; 6] = ["std::", "core::", "alloc::", "__gnu_cxx::", "cudarc::", "_"];

/// Each with its place in a frame, if it has no name.
pub type Roots = Vec<(RootReference, Option<Slot>)>;

struct Named {
    root: Root,
    rank: Rank,
    cost: u32,
    location: Location,
    size: usize,
    of: Option<TypeId>,
}

struct Unnamed<'a> {
    frame: &'a Frame,
    function: Option<String>,
    rank: Rank,
    cost: u32,
}

#[derive(Default)]
pub struct Places<'a> {
    named: Vec<Named>,
    unnamed: Vec<Unnamed<'a>>,
    /// The statics of our own code and of the driver.
    pub allocators: Vec<Range<usize>>,
    has_symbols: bool,
}

/// A function's or a static's own name: `train` for `job::train::{closure#0}<f32>`.
pub fn plain_name(path: &str) -> String {
    let mut depth = 0;
    let outside: String = path
        .replace("->", "")
        .chars()
        .filter(|&c| {
            depth += i32::from("<{(".contains(c));
            let is_outside = depth == 0;
            depth -= i32::from(">})".contains(c));
            is_outside
        })
        .collect();
    // `thread_local!` and `lazy_static!` put their statics inside items of these names.
    let is_own = |part: &&str| !part.is_empty() && !part.starts_with("__") && !["VAL", "LAZY"].contains(part);
    outside.rsplit("::").find(is_own).unwrap_or(path).into()
}

fn is_ours(name: &str) -> bool {
    name.trim_start_matches('<').starts_with("vramtrace::")
}

pub fn places<'a>(
    threads: &'a [Vec<Frame>],
    registers: &Registers,
    maps: &Maps,
    modules: &mut Modules,
    types: &mut Types,
    memory: &mut Memory,
) -> Places<'a> {
    let mut places = Places::default();
    // SAFETY: it has no preconditions.
    let executable = modules.at(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize, maps);
    let mut used = Vec::from_iter(executable);
    for frames in threads {
        for (depth, frame) in (0..).zip(frames) {
            let Some((id, address)) = frame.code else {
                places.unnamed.push(Unnamed { frame, function: None, rank: Rank::LibraryFrame, cost: depth });
                continue;
            };
            let module = &mut modules.list[id];
            let function = module.function_at(address).map(|symbol| symbol.name());
            if function.as_deref().is_none_or(is_ours) {
                continue;
            }
            used.extend((!used.contains(&id)).then_some(id));
            let (bias, is_users) = (module.bias, !module.debug().users_lines(address).is_empty());
            let rank = |is_users| if is_users { Rank::User } else { Rank::LibraryFrame };
            let function = function.as_deref().map(plain_name);
            places.unnamed.push(Unnamed { frame, function, rank: rank(is_users), cost: depth });
            for variable in module.debug().variables(address, bias, frame, memory) {
                let Some(of) = types.of(id, variable.type_id, modules) else { continue };
                places.named.push(Named {
                    root: Root::Local { function: variable.function, name: variable.name },
                    rank: rank(variable.is_users),
                    cost: depth,
                    location: variable.location,
                    size: types.size(of),
                    of: Some(of),
                });
            }
        }
    }
    for id in used {
        let thread_locals = (Some(id) == executable).then_some(registers.thread_pointer);
        places.add_statics(id, thread_locals, maps, modules, types, memory);
    }
    for (at, mapping) in maps.0.iter().enumerate().filter(|(_, it)| it.is_writable && is_allocator(&it.path))
    {
        // The statics that begin as zeros follow in a mapping of their own.
        let zeros =
            maps.0.get(at + 1).filter(|next| next.inode == 0 && next.range.start == mapping.range.end);
        places.allocators.extend([mapping].into_iter().chain(zeros).map(|mapping| mapping.range.clone()));
    }
    places
}

impl Places<'_> {
    fn add_statics(
        &mut self,
        id: ModuleId,
        thread_pointer: Option<usize>,
        maps: &Maps,
        modules: &mut Modules,
        types: &mut Types,
        memory: &mut Memory,
    ) {
        let module = &mut modules.list[id];
        let (bias, thread_locals) =
            (module.bias, thread_pointer.map(|end| end.wrapping_sub(module.thread_local_size)));
        let symbols = module.symbols();
        self.has_symbols |= !symbols.is_empty();
        let variables = &symbols[symbols.partition_point(|symbol| symbol.kind == SymbolKind::Function)..];
        let place = |symbol: &Symbol| {
            let base = if symbol.kind == SymbolKind::Variable { bias } else { thread_locals? };
            let start = base.wrapping_add(symbol.address);
            maps.at(start).filter(|mapping| mapping.is_writable)?;
            let mut words =
                (0..(symbol.size / WORD).min(MOST_WORDS)).filter_map(|index| memory.field(start, index));
            words
                .any(|word| word > u16::MAX.into() && is_pointer(word & !(WORD - 1)))
                .then_some((*symbol, start))
        };
        for (symbol, start) in variables.iter().filter_map(place).collect::<Vec<_>>() {
            let name = symbol.name();
            if is_ours(&name) {
                self.allocators.push(start..start + symbol.size);
            } else if !LIBRARIES.iter().any(|library| name.starts_with(library)) {
                let described = (symbol.kind == SymbolKind::Variable)
                    .then(|| modules.list[id].debug().type_of_static(symbol.address));
                self.named.push(Named {
                    root: Root::Global { module: None, name: plain_name(&name) },
                    rank: Rank::User,
                    cost: 0,
                    location: Location::Address(start),
                    size: symbol.size,
                    of: described.flatten().and_then(|place| types.of(id, place, modules)),
                });
            }
        }
    }

    /// Without symbols nothing could be named, nor our own tables left out.
    pub fn can_be_scanned(&self) -> bool {
        self.has_symbols
    }

    /// The user's statics that have no type, and the user's frames.
    pub fn untyped(&self) -> Vec<Range<usize>> {
        let statics = self.named.iter().filter_map(|named| match (named.of, &named.location) {
            (None, &Location::Address(start)) => Some(start..start.saturating_add(named.size)),
            _ => None,
        });
        let frames = self.unnamed.iter().filter(|unnamed| unnamed.rank == Rank::User);
        statics.chain(frames.map(|unnamed| unnamed.frame.stack.clone())).collect()
    }

    pub fn add_typed(&self, graph: &mut Graph) -> Roots {
        let add = |named: &Named| {
            let (address, of) = (named.address(graph), named.of?);
            Some((named.reference(graph.value(address, of), 0), None))
        };
        self.named.iter().filter_map(add).collect()
    }

    pub fn add_untyped(&self, graph: &mut Graph, roots: &mut Roots) {
        let mut in_variables = Vec::new();
        for named in &self.named {
            let start = named.address(graph);
            let range = start..start.saturating_add(named.size);
            in_variables.push(range.clone());
            roots.push((named.reference(graph.scanned(range), SCANNED_COST), None));
        }
        for Unnamed { frame, function, rank, cost } in &self.unnamed {
            let in_frame: Vec<_> =
                in_variables.iter().filter(|range| frame.stack.contains(&range.start)).collect();
            let slots = frame.stack.clone().step_by(WORD).take(MOST_WORDS);
            let slots = slots.filter(|slot| !in_frame.iter().any(|range| range.contains(slot)));
            let words: Vec<_> = slots.filter_map(|slot| Some((Some(slot), graph.word(slot)?))).collect();
            let mut seen = FxHashSet::default();
            for (address, word) in
                words.into_iter().chain(frame.registers.callee_saved().map(|word| (None, word)))
            {
                // A register most often has a copy of what a slot has.
                let Some(to) = graph.target(word).filter(|&to| seen.insert(to) || address.is_some()) else {
                    continue;
                };
                let offset = |register| Some(address?.wrapping_sub(frame.registers.get(register)?) as isize);
                let slot = frame.code.zip(offset(SP)).map(|(code, from_sp)| Slot {
                    code,
                    from_sp,
                    from_bp: offset(BP),
                });
                let root = Root::Slot { function: function.clone(), used_at: None };
                roots.push((RootReference { root, rank: *rank, cost: UNNAMED_COST + cost, to }, slot));
            }
        }
    }
}

impl Named {
    fn address(&self, graph: &mut Graph) -> usize {
        match &self.location {
            Location::Address(address) => *address,
            Location::Words(words) => graph.copy(words, self.size),
        }
    }

    fn reference(&self, to: u32, cost: u32) -> RootReference {
        RootReference { root: self.root.clone(), rank: self.rank, cost: self.cost + cost, to }
    }
}
