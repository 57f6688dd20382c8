//! One walk: a picture of the ledger's live blocks, and then its search.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace::internal::record;
use vramtrace_capture::{Block, ChainId, Holding, Kind, Level, OriginId, Step, Walk, WalkReason};
use vramtrace_holders::Picture;

use super::picture::{self, Outcome, Request};
use super::sources::{Program, Sources};

/// A walk whose picture has been taken. It refers to nothing of the program's.
pub struct Taken {
    pub reason: WalkReason,
    event: u64,
    picture: Result<Picture, &'static str>,
    program: Program,
    pages: Vec<Level>,
    heap_origins: FxHashSet<OriginId>,
}

/// `None` if there is nothing to look for. `is_late` says that the frames that ran out of memory have been left.
///
/// # Safety
/// The GIL is held.
pub unsafe fn take_picture(reason: WalkReason, is_late: bool) -> Option<Taken> {
    let _ours = crate::host::unobserved();
    let mut entry = record::enter_if_recording()?;
    let (event, mut blocks, mut heap_origins) = (entry.now(), entry.live_blocks(), FxHashSet::default());
    let (mut origins, mut pages) = (FxHashMap::default(), BTreeMap::new());
    let unreported = FxHashSet::from_iter(entry.unreported_pages());
    blocks.retain(|block| {
        if unreported.contains(&block.origin) {
            return true;
        }
        let origin = *origins.entry(block.origin).or_insert_with(|| entry.origin_of(block.origin));
        if origin.space.kind.is_pages() {
            let level =
                pages.entry(block.origin).or_insert(Level { origin: block.origin, ..Level::default() });
            (level.bytes, level.blocks) = (level.bytes + block.size, level.blocks + 1);
        }
        let kind = origin.space.kind;
        heap_origins.extend((kind == Kind::Heap).then_some(block.origin));
        // Heap with no stack is from start-up and imports. Every module leads to some of it.
        let is_start_up = kind == Kind::Heap && origin.python == ChainId::NONE && origin.backward.is_none();
        !kind.is_pages() && kind != Kind::Mapping && !is_start_up
    });
    blocks.sort_unstable_by_key(|block| (block.birth, block.address));
    let request = Request { blocks, heap_origins: &heap_origins, is_after_failure: is_late };
    // SAFETY: the caller's promise.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe { picture::take(request) }));
    let mut program = Program::default();
    let mut picture = match outcome.unwrap_or(Outcome::Failed("vramtrace failed while it read the heap")) {
        Outcome::Taken(picture, seen) => {
            program = seen;
            Ok(*picture)
        }
        Outcome::Failed(cause) => Err(cause),
        // Whoever asked is waiting to hear so.
        Outcome::Nothing if reason == WalkReason::Asked => Ok(Picture::new(Vec::new())),
        Outcome::Nothing => return None,
    };
    if let Ok(picture) = &mut picture {
        // A step's walk comes just after the next step's first allocation.
        picture.omits_results = reason == WalkReason::Step;
        picture.swelling.extend(entry.swelling_origins());
        // Threads that need no GIL may have freed some meanwhile, and their addresses may be other blocks' by now.
        if entry.now() != event {
            let identity = |block: &Block| (block.address, block.birth);
            let live: FxHashSet<_> = entry.live_blocks().iter().map(identity).collect();
            picture
                .blocks
                .iter_mut()
                .filter(|block| !live.contains(&identity(block)))
                .for_each(|block| block.size = 0);
        }
    }
    Some(Taken { reason, event, picture, program, pages: pages.into_values().collect(), heap_origins })
}

/// Records the walk. It needs no GIL.
pub fn search(Taken { reason, event, picture, program, pages, heap_origins }: Taken, sources: &mut Sources) {
    let search = |picture| {
        catch_unwind(|| vramtrace_holders::search(picture)).or(Err("vramtrace failed in its search"))
    };
    let (mut holdings, partial) = match picture.and_then(search) {
        Ok(holdings) => (holdings, None),
        Err(cause) => (Vec::new(), Some(cause.to_owned())),
    };
    add_rest_of_nodes(&mut holdings, &heap_origins);
    holdings.iter_mut().for_each(vramtrace_analysis::use_public_names);
    if let Some(mut entry) = record::enter() {
        let optimizers = partial.is_none().then(|| program.optimizers.clone());
        // A fault here costs only the source lines.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            sources.update(program, &mut entry);
            holdings.iter_mut().for_each(|holding| sources.find_stores(holding));
        }));
        entry.add_walk(Walk {
            event,
            reason,
            partial,
            holdings,
            pages: Some(pages),
            optimizers,
            is_native: false,
        });
    }
}

/// The picture has only those pieces of an autograd node that the node points to. They stand for their stack's others.
fn add_rest_of_nodes(holdings: &mut Vec<Holding>, heap_origins: &FxHashSet<OriginId>) {
    let is_graph = |holding: &Holding| holding.holder.as_ref().is_some_and(|path| path.passes(&Step::Graph));
    let mut graphs: Vec<_> = (0..holdings.len()).filter(|&at| is_graph(&holdings[at])).collect();
    graphs.sort_by_key(|&at| holdings[at].bytes);
    let largest: FxHashMap<_, _> = graphs.into_iter().map(|at| (holdings[at].origin, at)).collect();
    for at in 0..holdings.len() {
        let Holding { origin, holder: None, bytes, blocks, .. } = holdings[at] else { continue };
        if let Some(&graph) = largest.get(&origin).filter(|_| heap_origins.contains(&origin)) {
            holdings[graph].bytes += bytes;
            holdings[graph].blocks += blocks;
            holdings[graph].retained_bytes.iter_mut().for_each(|retained| *retained += bytes);
            holdings[at].blocks = 0;
        }
    }
    holdings.retain(|holding| holding.blocks > 0);
}
