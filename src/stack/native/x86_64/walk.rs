//! One walk up a stack, noting every word that it depended on.

use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use super::rule::{CallerBp, CallerSp, Rule};
use super::{Slot, Start, stack_word};
use crate::stack::MAX_FRAMES;
use crate::stack::native::Addresses;

const MAX_CACHED_RULES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Walker {
    rules: FxHashMap<usize, Rule>,
    context: Option<Box<UnwindContext<usize>>>,
    slots: Vec<Slot>,
}

impl Walker {
    /// False if a frame's rule is one that we do not follow.
    ///
    /// # Safety
    /// `start` describes a live frame, in a stack of under 4 GiB that ends at `stack_end`.
    pub unsafe fn walk(
        &mut self,
        start: Start,
        stack_end: usize,
        eval_loop: Option<usize>,
        out: &mut Addresses,
    ) -> bool {
        if self.rules.len() > MAX_CACHED_RULES {
            self.rules.clear();
        }
        self.slots.clear();
        out.list.clear();
        out.cut = false;
        let context = self.context.get_or_insert_default();
        let mut stack = Stack { start: start.sp, end: stack_end, slots: &mut self.slots };
        let mut frame = Frame { pc: start.pc, sp: start.sp, bp_slot: start.bp_slot };
        loop {
            out.list.push(frame.pc);
            let call = frame.pc - 1;
            let caller = match *self.rules.entry(call).or_insert_with(|| Rule::at(call, eval_loop, context)) {
                Rule::Call { caller_sp, caller_bp } => stack.caller(frame, (caller_sp, caller_bp)),
                Rule::Missing => stack.guess_caller(frame),
                Rule::Signal => stack.interrupted(frame),
                Rule::Last => None,
                Rule::Unsupported => return false,
            };
            match caller.filter(|caller| caller.pc != 0 && caller.sp > frame.sp) {
                Some(caller) if out.list.len() < MAX_FRAMES => frame = caller,
                beyond => {
                    out.cut = beyond.is_some();
                    return true;
                }
            }
        }
    }

    /// The words that the walk read, in order. Each one's position follows from the values before it.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }
}

#[derive(Clone, Copy)]
struct Frame {
    pc: usize,
    sp: usize,
    /// Where this frame's `rbp` is stored. Most functions keep data in it, so it is read only when needed.
    bp_slot: usize,
}

struct Stack<'a> {
    start: usize,
    end: usize,
    slots: &'a mut Vec<Slot>,
}

impl Stack<'_> {
    fn read(&mut self, address: usize) -> Option<usize> {
        if address < self.start || address > self.end - size_of::<usize>() {
            return None;
        }
        let offset = address - self.start;
        // SAFETY: the word lies between a live frame and the end of its stack.
        let value = unsafe { stack_word(self.start, offset) };
        self.slots.push(Slot { offset: offset as u32, value });
        Some(value)
    }

    fn caller(&mut self, frame: Frame, (sp_rule, bp_rule): (CallerSp, CallerBp)) -> Option<Frame> {
        let plus = |base: usize, offset: i32| base.checked_add_signed(offset as isize);
        let needs_bp = !matches!(sp_rule, CallerSp::FromSp(_)) || matches!(bp_rule, CallerBp::StoredByBp(_));
        let bp = if needs_bp { self.read(frame.bp_slot)? } else { 0 };
        let sp = match sp_rule {
            CallerSp::FromSp(offset) => plus(frame.sp, offset)?,
            CallerSp::FromBp(offset) => plus(bp, offset)?,
            CallerSp::StoredByBp(offset) => self.read(plus(bp, offset)?)?,
        };
        let bp_slot = match bp_rule {
            CallerBp::Unchanged => frame.bp_slot,
            CallerBp::StoredByCallerSp(offset) => plus(sp, offset)?,
            CallerBp::StoredByBp(offset) => plus(bp, offset)?,
        };
        Some(Frame { pc: self.read(plus(sp, -8)?)?, sp, bp_slot })
    }

    /// Generated code usually keeps a frame pointer. If this does not, `rbp` holds data, which must not
    /// become part of the stack's identity.
    fn guess_caller(&mut self, frame: Frame) -> Option<Frame> {
        let noted = self.slots.len();
        let caller = self.caller(frame, Rule::FRAME_POINTER).filter(|caller| caller.sp > frame.sp);
        if caller.is_none() {
            self.slots.truncate(noted);
        }
        caller
    }

    fn interrupted(&mut self, frame: Frame) -> Option<Frame> {
        let registers = frame.sp + std::mem::offset_of!(libc::ucontext_t, uc_mcontext);
        let place = |register: libc::c_int| registers + register as usize * size_of::<usize>();
        // The saved address is of an instruction yet to run. One more makes it read like a return address.
        let pc = self.read(place(libc::REG_RIP))?.checked_add(1)?;
        Some(Frame { pc, sp: self.read(place(libc::REG_RSP))?, bp_slot: place(libc::REG_RBP) })
    }
}
