//! The walk down a thread's list of interpreter frames.

use super::layout::{Layout, field};
use crate::stack::MAX_FRAMES;

/// Frames of this owner and above mark a call from C into the interpreter, and run no Python code.
const FIRST_HIDDEN_OWNER: u8 = 3;
/// From 3.14 a frame's reference to its code carries flags in these bits.
const REFERENCE_TAGS: usize = 3;

/// Where a frame is, as the interpreter stores it.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub code: usize,
    pub instruction: usize,
}

/// The thread's frames, innermost first.
///
/// # Safety
/// `thread` is the calling thread's live `PyThreadState`, laid out as `layout` says, and no Python code runs
/// on it while the iterator lasts.
#[inline]
pub(super) unsafe fn walk(layout: &Layout, thread: usize) -> impl Iterator<Item = Position> {
    // SAFETY: only this thread links and unlinks its frames, and it is here.
    let mut next: usize = unsafe {
        match (field(thread, layout.thread_frame), layout.cframe_frame) {
            (cframe @ 1.., Some(offset)) => field(cframe, offset),
            (frame, _) => frame,
        }
    };
    // SAFETY: as above.
    std::iter::from_fn(move || unsafe {
        while next != 0 {
            let frame = next;
            next = field(frame, layout.frame_previous);
            if layout.frame_owner.is_none_or(|offset| field::<u8>(frame, offset) < FIRST_HIDDEN_OWNER) {
                let instruction = match layout.code_instructions {
                    Some(_) => field(frame, layout.frame_instruction),
                    None => field::<i32>(frame, layout.frame_instruction).max(0) as usize,
                };
                return Some(Position {
                    code: field::<usize>(frame, layout.frame_code) & !REFERENCE_TAGS,
                    instruction,
                });
            }
        }
        None
    })
}

pub(super) struct Frames {
    /// One more than is kept, so that a stack that was cut differs from one that just fits.
    positions: [Position; MAX_FRAMES + 1],
    count: usize,
}

impl Frames {
    pub fn new() -> Self {
        Self { positions: [Position::default(); MAX_FRAMES + 1], count: 0 }
    }

    /// Returns a hash of the positions.
    ///
    /// # Safety
    /// `thread` is the calling thread's live `PyThreadState`, laid out as `layout` says.
    #[inline]
    pub unsafe fn read(&mut self, layout: &Layout, thread: usize) -> u64 {
        let (mut count, mut hash) = (0, 0u64);
        // SAFETY: the caller's promise.
        for (place, at) in self.positions.iter_mut().zip(unsafe { walk(layout, thread) }) {
            *place = at;
            count += 1;
            let mixed = (at.code.rotate_left(24) ^ at.instruction) as u64;
            hash = (hash.rotate_left(23) ^ mixed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        self.count = count;
        hash
    }

    /// Innermost first.
    #[inline]
    pub fn positions(&self) -> &[Position] {
        &self.positions[..self.count.min(MAX_FRAMES)]
    }

    pub fn is_cut(&self) -> bool {
        self.count > MAX_FRAMES
    }
}
