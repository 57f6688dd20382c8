//! A cache of one thread's stacks. Each is identified by the stack words that its unwinding read.
//!
//! Programs repeat themselves, so the first guess is the stack that followed the previous one last time. If
//! that is wrong, a trie finds the only other candidate. Each branch node reads the first word in which its
//! stacks differ.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Slot, Start, stack_word};
use crate::prefetch::prefetch;
use crate::stack::ChainId;

const LANES: usize = 4;
const CONTEXTS: usize = 16;
const NO_SUCCESSOR: u16 = u16::MAX;
const SPREAD: u32 = 0x9e37_79b1;

/// The memo starts again when it reaches either limit, which together come to about 4 MiB.
const MAX_GROUPS: usize = 1 << 16;
const MAX_STACKS: usize = 1 << 13;

/// Slots are compared a group at a time, which unrolls the loop. A stack's last group is padded with copies.
#[derive(Clone, Copy)]
#[repr(C)]
struct Group {
    offsets: [u32; LANES],
    values: [usize; LANES],
}

/// Whether every word matches the stack. Stacks mostly differ in their innermost frames, so a wrong guess fails
/// early. This is assembly for the same reason as [`stack_word`], and because the compiler would spill
/// registers in the loop.
///
/// # Safety
/// Each of the words lies in this thread's stack, at or above the stack pointer.
#[inline(always)]
unsafe fn all_match(groups: &[Group], sp: usize) -> bool {
    const _: () =
        assert!(LANES == 4 && std::mem::offset_of!(Group, values) == 16 && size_of::<Group>() == 48);
    let Range { start: mut group, end } = groups.as_ptr_range();
    // SAFETY: the caller's promise, and the layout asserted above.
    unsafe {
        std::arch::asm!(
            "cmp {group}, {end}",
            "je 3f",
            "2:",
            ".irp lane, 0, 1, 2, 3",
            "mov {word:e}, [{group} + 4 * \\lane]",
            "mov {word}, [{sp} + {word}]",
            "cmp {word}, [{group} + 16 + 8 * \\lane]",
            "jne 3f",
            ".endr",
            "add {group}, 48",
            "cmp {group}, {end}",
            "jne 2b",
            "3:",
            word = out(reg) _,
            group = inout(reg) group,
            end = in(reg) end,
            sp = in(reg) sp,
            options(pure, readonly, nostack),
        );
    }
    group == end
}

struct Known {
    pc: usize,
    sp: usize,
    first_group: u32,
    end_group: u32,
    chain: ChainId,
    /// The stack that followed this one last time, for each [context](Memo::context). A stack in a loop needs
    /// two: one to repeat, and one to leave the loop.
    successors: [u16; CONTEXTS],
}

#[derive(Clone, Copy)]
struct Node {
    /// A stack at or under this node.
    stack: u32,
    /// The index of the slot that this branch node reads, or `LEAF`.
    depth: u32,
    offset: u32,
}

const LEAF: u32 = u32::MAX;

/// A root is `(pc, sp)`; any other edge is `(the branch node's key, the word read)`.
type Edge = (usize, usize);

impl Node {
    /// Each stack makes at most one branch node. The top bit keeps these apart from code addresses.
    fn key(self) -> usize {
        1 << 63 | self.stack as usize
    }
}

#[derive(Default)]
pub(super) struct Memo {
    previous: u32,
    /// A hash of the eight stacks before `previous`.
    history: u32,
    stacks: Vec<Known>,
    groups: Vec<Group>,
    trie: FxHashMap<Edge, Node>,
}

impl Memo {
    /// # Safety
    /// `start` is a live frame of the thread whose stacks were inserted.
    #[inline(always)]
    pub unsafe fn predicted(&mut self, start: Start) -> Option<ChainId> {
        let guess = self.stacks.get(self.previous as usize)?.successors[self.context()].into();
        // SAFETY: the caller's promise.
        let chain = unsafe { self.confirm(guess, start) }?;
        self.note(guess);
        Some(chain)
    }

    #[inline]
    pub fn prefetch_next(&self) -> Option<()> {
        let guess = self.stacks.get(self.previous as usize)?.successors[self.context()];
        let next = self.stacks.get(usize::from(guess))?;
        self.groups.get(next.first_group as usize..next.end_group as usize)?.iter().for_each(prefetch);
        Some(())
    }

    /// # Safety
    /// As for [`Self::predicted`].
    #[inline]
    pub unsafe fn recall(&mut self, start: Start) -> Option<ChainId> {
        let mut node = *self.trie.get(&(start.pc, start.sp))?;
        while node.depth != LEAF {
            // SAFETY: a walk from this same stack pointer read this word.
            let word = unsafe { stack_word(start.sp, node.offset as usize) };
            node = *self.trie.get(&(node.key(), word))?;
        }
        // SAFETY: the caller's promise.
        let chain = unsafe { self.confirm(node.stack, start) }?;
        self.advance_to(node.stack);
        Some(chain)
    }

    /// # Safety
    /// As for [`Self::predicted`].
    #[inline(always)]
    unsafe fn confirm(&self, stack: u32, start: Start) -> Option<ChainId> {
        let known = self.stacks.get(stack as usize)?;
        if known.sp != start.sp || known.pc != start.pc {
            return None;
        }
        let groups = self.groups.get(known.first_group as usize..known.end_group as usize)?;
        // SAFETY: a walk from this same stack pointer read these words.
        unsafe { all_match(groups, start.sp) }.then_some(known.chain)
    }

    /// Which of a stack's successors the stacks before it select.
    #[inline(always)]
    fn context(&self) -> usize {
        (self.history.wrapping_mul(SPREAD) >> (u32::BITS - CONTEXTS.ilog2())) as usize
    }

    #[inline(always)]
    fn note(&mut self, stack: u32) {
        self.history = self.history << 4 ^ self.previous.wrapping_mul(SPREAD) >> 16;
        self.previous = stack;
    }

    fn advance_to(&mut self, stack: u32) {
        let context = self.context();
        let known = &mut self.stacks[self.previous as usize];
        if known.successors == [NO_SUCCESSOR; CONTEXTS] {
            known.successors = [stack as u16; CONTEXTS];
        }
        known.successors[context] = stack as u16;
        self.note(stack);
    }

    pub fn insert(&mut self, start: Start, slots: &[Slot], chain: ChainId) {
        if self.stacks.len() == MAX_STACKS || self.groups.len() + slots.len().div_ceil(LANES) > MAX_GROUPS {
            self.stacks.clear();
            self.groups.clear();
            self.trie.clear();
            self.previous = 0;
        }
        let stack = self.stacks.len() as u32;
        if self.link(start, slots, stack).is_none() {
            return;
        }
        let first_group = self.groups.len() as u32;
        self.groups.extend(slots.chunks(LANES).map(|chunk| {
            let slot = |lane: usize| chunk.get(lane).unwrap_or(&chunk[0]);
            Group {
                offsets: std::array::from_fn(|lane| slot(lane).offset),
                values: std::array::from_fn(|lane| slot(lane).value),
            }
        }));
        let end_group = self.groups.len() as u32;
        self.stacks.push(Known {
            pc: start.pc,
            sp: start.sp,
            first_group,
            end_group,
            chain,
            successors: [NO_SUCCESSOR; CONTEXTS],
        });
        self.advance_to(stack);
    }

    /// Adds a stack to the trie. It returns `None` if no word tells it from a known stack, which can happen
    /// only if the unwinder guessed a frame.
    fn link(&mut self, start: Start, slots: &[Slot], stack: u32) -> Option<()> {
        let mut edge = (start.pc, start.sp);
        while let Some(&node) = self.trie.get(&edge) {
            let (depth, theirs) = self.first_difference(node.stack, slots)?;
            if depth < node.depth {
                let ours = slots[depth as usize];
                let fork = Node { stack, depth, offset: ours.offset };
                self.trie.insert(edge, fork);
                self.trie.insert((fork.key(), theirs.value), node);
                edge = (fork.key(), ours.value);
                break;
            }
            edge = (node.key(), slots[node.depth as usize].value);
        }
        self.trie.insert(edge, Node { stack, depth: LEAF, offset: 0 });
        Some(())
    }

    fn first_difference(&self, stack: u32, slots: &[Slot]) -> Option<(u32, Slot)> {
        let known = &self.stacks[stack as usize];
        let theirs = self.groups[known.first_group as usize..known.end_group as usize]
            .iter()
            .flat_map(|group| group.offsets.into_iter().zip(group.values))
            .map(|(offset, value)| Slot { offset, value });
        let (depth, (theirs, ours)) =
            theirs.zip(slots).enumerate().find(|(_, (theirs, ours))| theirs != *ours)?;
        (theirs.offset == ours.offset).then_some((depth as u32, theirs))
    }
}
