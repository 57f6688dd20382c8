//! Which block of glibc's `malloc` an address lies in, from the sizes that it keeps before each block.
//!
//! Other threads may be changing them. A wrong size only gives a wrong range to scan.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::maps::{Mapping, Maps};
use crate::memory::{Memory, WORD};

const PAGE: usize = 4096;
const HEADER: usize = 2 * WORD;
const PREVIOUS_IS_IN_USE: usize = 1;
const IS_MAPPED: usize = 2;
const FLAGS: usize = 7;
/// The heaps of threads' arenas are aligned to this.
const HEAP_ALIGNMENT: usize = 64 << 20;
/// How far into a block with a mapping of its own a pointer is recognised.
const DEEPEST_IN_MAPPED: usize = 4 << 20;

pub struct Malloc {
    /// The calling thread's arena, unless it is the main one. Our tables there name every block of the heap.
    own_arena: Option<usize>,
    /// The second word of each freed block in a thread's cache, whose size says that it is still in use.
    cache_key: Option<usize>,
    /// By the start of the mapping.
    heaps: FxHashMap<usize, Heap>,
    /// By page: the mapped block that it lies in.
    mapped: FxHashMap<usize, Option<Range<usize>>>,
    /// A heap is listed from its start, so this bounds the pause. Later blocks are not found.
    chunks_left: usize,
}

struct Heap {
    /// Those in use, in order.
    blocks: Vec<Range<usize>>,
    /// The first chunk that is not listed yet.
    next: Option<usize>,
}

impl Malloc {
    pub fn new(maps: &Maps, memory: &mut Memory, chunks_left: usize) -> Self {
        // A smaller block could come from the thread's cache, which has blocks of any arena.
        let own_arena = maps.at(freed_block(PAGE)).and_then(|mapping| arena_of(mapping, memory));
        // `memory` may remember the page from before.
        let cache_key = Memory::new().and_then(|mut fresh| fresh.field(freed_block(3 * WORD), 1));
        let cache_key = cache_key.filter(|&key| key != 0);
        Self { own_arena, cache_key, heaps: FxHashMap::default(), mapped: FxHashMap::default(), chunks_left }
    }

    pub fn block_at(&mut self, address: usize, maps: &Maps, memory: &mut Memory) -> Option<Range<usize>> {
        let mapping = maps.at(address).filter(|mapping| mapping.is_writable && mapping.inode == 0)?;
        if self.own_arena.is_some() && arena_of(mapping, memory) == self.own_arena {
            return None;
        }
        let heap = (self.heaps.entry(mapping.range.start))
            .or_insert_with(|| Heap { blocks: Vec::new(), next: first_chunk(mapping, memory) });
        if heap.next.is_none() && heap.blocks.is_empty() {
            return self.mapped_block_at(address, mapping, memory);
        }
        while let Some(chunk) = heap.next.filter(|&chunk| chunk <= address && self.chunks_left > 0) {
            self.chunks_left -= 1;
            heap.next = next_chunk(chunk, mapping, memory);
            let is_in_use =
                |&next: &usize| memory.at(next, WORD).is_some_and(|size| size & PREVIOUS_IS_IN_USE != 0);
            // A block's last word is the first of the next chunk.
            heap.blocks.extend(heap.next.filter(is_in_use).map(|next| chunk + HEADER..next + WORD));
        }
        let after = heap.blocks.partition_point(|block| block.end <= address);
        let is_freed =
            |start, memory: &mut Memory| self.cache_key.is_some() && memory.field(start, 1) == self.cache_key;
        // malloc's own links point to the next chunk, which is a block's last word, and stay behind in reused memory.
        heap.blocks
            .get(after)
            .filter(|block| {
                (block.start..block.end - WORD).contains(&address) && !is_freed(block.start, memory)
            })
            .cloned()
    }

    fn mapped_block_at(
        &mut self,
        address: usize,
        mapping: &Mapping,
        memory: &mut Memory,
    ) -> Option<Range<usize>> {
        let own = address / PAGE;
        let lowest = mapping.range.start.max(address.saturating_sub(DEEPEST_IN_MAPPED)) / PAGE;
        let (mut found, mut first) = (None, own);
        for page in (lowest..=own).rev() {
            if let Some(known) = self.mapped.get(&page) {
                found = known.clone();
                break;
            }
            first = page;
            let start = page * PAGE;
            let size =
                memory.at(start, WORD).filter(|size| size % PAGE == IS_MAPPED).map(|size| size - IS_MAPPED);
            if let Some(size) = size.filter(|&size| size > 0 && size <= mapping.range.end - start)
                && memory.word(start) == Some(0)
            {
                found = Some(start + HEADER..start + size);
                break;
            }
        }
        self.mapped.extend((first..=own).map(|page| (page, found.clone())));
        found.filter(|block| block.contains(&address))
    }
}

/// The address of a block that malloc has just given and taken back. Rust's global allocator may be another.
fn freed_block(size: usize) -> usize {
    // SAFETY: the block is freed once, and only its address is kept.
    unsafe {
        let block = std::hint::black_box(libc::malloc(size));
        libc::free(block);
        block as usize
    }
}

fn next_chunk(chunk: usize, mapping: &Mapping, memory: &mut Memory) -> Option<usize> {
    let size = memory.at(chunk, WORD).filter(|size| size & IS_MAPPED == 0)? & !FLAGS;
    (size >= 2 * HEADER && size.is_multiple_of(HEADER) && size <= mapping.range.end.checked_sub(chunk)?)
        .then_some(chunk + size)
}

/// A thread's heap begins with its arena, the heap before it, and its own size.
fn arena_of(mapping: &Mapping, memory: &mut Memory) -> Option<usize> {
    let Range { start, end } = mapping.range;
    let arena = (start % HEAP_ALIGNMENT == 0).then(|| memory.word(start))??;
    let size = memory.field(start, 2)?;
    (arena != 0 && arena % HEAP_ALIGNMENT < PAGE && size % PAGE == 0 && (1..=end - start).contains(&size))
        .then_some(arena)
}

fn first_chunk(mapping: &Mapping, memory: &mut Memory) -> Option<usize> {
    let (Range { start, end }, is_threads) = (mapping.range.clone(), arena_of(mapping, memory).is_some());
    if mapping.path != "[heap]" && !is_threads {
        return None;
    }
    // What comes before the first chunk differs between releases, but no run of chunks begins in it.
    let skipped = if is_threads { 2 * HEADER } else { 0 };
    (start + skipped..start + PAGE).step_by(HEADER).find(|&first| {
        let is_first = memory.at(first, WORD).is_some_and(|size| size & PREVIOUS_IS_IN_USE != 0);
        let last =
            (0..4).try_fold(
                first,
                |chunk, _| {
                    if chunk == end { Some(end) } else { next_chunk(chunk, mapping, memory) }
                },
            );
        is_first && last.is_some()
    })
}
