//! The fast unwinder. It walks a stack by its call-frame information once, noting each word of the stack
//! that decided the walk. From then on it recognises that stack by comparing those words.

mod memo;
mod rule;
mod walk;

use std::ops::Range;

use super::Addresses;
use crate::stack::ChainId;
use memo::Memo;
use walk::Walker;

/// The frame that a walk starts from.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pc: usize,
    sp: usize,
    /// Where in that frame `rbp` was copied to, so that it can be checked like any other word of the stack.
    bp_slot: usize,
}

impl Start {
    #[inline(always)]
    pub fn here(saved_bp: &mut usize) -> Self {
        let (pc, sp);
        let slot: *mut usize = saved_bp;
        // SAFETY: reads three registers and writes only `saved_bp`.
        unsafe {
            std::arch::asm!(
                "mov [{slot}], rbp",
                "mov {sp}, rsp",
                "lea {pc}, [rip]",
                slot = in(reg) slot,
                sp = out(reg) sp,
                pc = out(reg) pc,
                options(preserves_flags),
            );
        }
        Self { pc, sp, bp_slot: slot as usize }
    }
}

/// A word of the stack, and what it held.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Slot {
    /// Bytes above the starting frame's stack pointer.
    offset: u32,
    value: usize,
}

/// Reads a word of the stack, whichever frame it belongs to and whether or not it was ever written.
///
/// # Safety
/// The word lies in this thread's stack, at or above the stack pointer.
#[inline(always)]
unsafe fn stack_word(sp: usize, offset: usize) -> usize {
    let value;
    // SAFETY: the caller's promise. In assembly, because to Rust this memory is other functions' variables.
    unsafe {
        std::arch::asm!(
            "mov {value}, [{sp} + {offset}]",
            value = lateout(reg) value,
            sp = in(reg) sp,
            offset = in(reg) offset,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    value
}

#[derive(Default)]
pub(super) struct Unwinder {
    memo: Memo,
    walker: Walker,
    stack: Option<Range<usize>>,
}

impl Unwinder {
    /// The chain, if this is the stack that followed the previous one last time.
    ///
    /// # Safety
    /// `start` describes a live frame of this thread.
    #[inline(always)]
    pub unsafe fn predicted(&mut self, start: Start) -> Option<ChainId> {
        // SAFETY: the memo holds only stacks of this thread.
        unsafe { self.memo.predicted(start) }
    }

    /// The chain, if this stack has been seen.
    ///
    /// # Safety
    /// `start` describes a live frame of this thread.
    #[inline]
    pub unsafe fn recall(&mut self, start: Start) -> Option<ChainId> {
        // SAFETY: the memo holds only stacks of this thread.
        unsafe { self.memo.recall(start) }
    }

    /// Unwinds the stack. It returns false if the portable unwinder is needed: for an unsupported frame rule,
    /// or on a coroutine's or signal handler's stack, whose end is unknown.
    ///
    /// # Safety
    /// `start` describes a live frame of this thread.
    #[cold]
    pub unsafe fn unwind(&mut self, start: Start, eval_loop: Option<usize>, out: &mut Addresses) -> bool {
        let stack = self.stack.get_or_insert_with(thread_stack);
        // SAFETY: everything from a live frame to the end of its stack is mapped.
        stack.contains(&start.sp) && unsafe { self.walker.walk(start, stack.end, eval_loop, out) }
    }

    /// Caches `chain` as the id of the stack that `unwind` has just walked.
    pub fn remember(&mut self, start: Start, chain: ChainId) {
        self.memo.insert(start, self.walker.slots(), chain);
    }

    #[inline]
    pub fn expect_next(&self) {
        self.memo.prefetch_next();
    }

    pub fn change_thread(&mut self) {
        self.memo = Memo::default();
        self.stack = None;
    }
}

fn thread_stack() -> Range<usize> {
    /// With no limit set, the main thread's stack is reported to reach down to whatever is mapped below it.
    const MAX_SIZE: usize = 1 << 30;
    let (mut low, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were filled in.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return 0..0;
        }
        libc::pthread_attr_getstack(&attributes, &mut low, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
    }
    let end = low as usize + size;
    end - size.min(MAX_SIZE)..end
}
