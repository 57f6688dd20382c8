//! Finds what holds each block in a Rust or C++ program.
//!
//! `threads` unwinds the stacks, and `roots` lists their variables and the statics. `graph` follows references from
//! those: by type where `dwarf` knows one, and otherwise conservatively, through the heap blocks that `malloc`
//! finds. `holdings` hands the result to the search, once `stale` has told true references from old copies.
//! `slots` and `stores` find the source lines.
//!
//! The program's memory is only ever read through [`memory`], so no pointer that is followed can fault.
//! `room` says how large a picture the process can afford.

pub mod budget;
mod dwarf;
mod graph;
mod holdings;
mod lists;
mod malloc;
mod maps;
pub mod memory;
mod module;
mod room;
mod roots;
mod slots;
mod stale;
mod stores;
mod threads;
mod types;

use std::time::Duration;

use graph::{Graph, History, Pass};
use maps::Maps;
use memory::Memory;
use module::Modules;
pub use room::Room;
use roots::Roots;
use rustc_hash::{FxHashMap, FxHashSet};
pub use threads::Registers;
use types::Types;
use vramtrace_capture::{Block, Holding, OriginId};

/// The processor time that following references may take in one picture.
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// So many of an origin's blocks may belong to the step that is under way, in a library's frames.
const IN_FLIGHT: usize = 2;

/// Takes one process's pictures. It keeps what it has read of the debug information.
#[derive(Default)]
pub struct Walker {
    modules: Modules,
    types: Types,
    history: History,
    sources: stores::Sources,
}

/// A picture. It refers to nothing of the program's.
pub struct Taken {
    blocks: Vec<Block>,
    edges: Vec<graph::Edge>,
    vertices: u32,
    roots: Roots,
    /// How many of the edges and the roots were found by type.
    typed: (usize, usize),
    is_scanned: bool,
    piling: FxHashSet<OriginId>,
    /// Why it is incomplete.
    pub partial: Option<&'static str>,
}

impl Taken {
    /// Leaves the other blocks out of the answer.
    pub fn retain(&mut self, is_live: impl Fn(&Block) -> bool) {
        self.blocks.iter_mut().filter(|block| !is_live(block)).for_each(|block| block.size = 0);
    }
}

impl Walker {
    /// `blocks` are oldest first, and `piling` are the origins that have been growing.
    /// The thread whose `registers` these are should wait in that frame meanwhile.
    /// `None` if the kernel does not let the process read itself.
    pub fn take_picture(
        &mut self,
        registers: &Registers,
        blocks: Vec<Block>,
        piling: &[OriginId],
        room: Room,
    ) -> Option<Taken> {
        if self.modules.is_outdated() {
            *self = Self::default();
        }
        let (maps, mut memory) = (Maps::read()?, Memory::new()?);
        let (frames, has_all_threads) = threads::frames(registers, &maps, &mut self.modules, &mut memory);
        let places =
            roots::places(&frames, registers, &maps, &mut self.modules, &mut self.types, &mut memory);

        let mut graph =
            Graph::new(&blocks, &maps, memory, &mut self.modules, &mut self.types, &mut self.history, room);
        let mut roots = places.add_typed(&mut graph);
        graph.follow(Pass::Typed);
        let typed = (graph.edges.len(), roots.len());

        // A scan costs far more, so it is made only for what types leave unexplained.
        let piling: FxHashSet<_> = piling.iter().copied().collect();
        let mut counts = FxHashMap::<OriginId, (usize, usize)>::default();
        blocks.iter().for_each(|block| counts.entry(block.origin).or_default().0 += 1);
        graph.unreached().for_each(|at| counts.entry(blocks[at].origin).or_default().1 += 1);
        counts.retain(|origin, _| piling.is_empty() || piling.contains(origin));
        let is_scanned =
            places.can_be_scanned() && counts.values().any(|&(all, left)| left > IN_FLIGHT || 2 * left > all);
        if is_scanned {
            graph.leave_out_tables(&places.allocators, &places.untyped());
            places.add_untyped(&mut graph, &mut roots);
            graph.follow(Pass::Conservative);
        }
        let is_missing = is_scanned && !has_all_threads && graph.unreached().next().is_some();
        let partial = (graph.is_late().then_some("the heap is too large to read in one pause"))
            .or(is_missing.then_some("the variables of a thread that is running cannot be read"));
        let (edges, vertices) = graph.finish();
        Some(Taken { blocks, edges, vertices, roots, typed, is_scanned, piling, partial })
    }

    /// Divides the picture's blocks among their holders. The program may run meanwhile.
    pub fn search(&mut self, taken: Taken) -> Vec<Holding> {
        let holdings = holdings::holdings(taken, &self.types, &mut self.modules, &mut self.sources);
        self.modules.release_pages();
        holdings
    }
}
