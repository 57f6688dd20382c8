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
        // SAFETY: only this thread links and unlinks its frames, and it is here.
        unsafe {
            let mut frame: usize = field(thread, layout.thread_frame);
            if let Some(offset) = layout.cframe_frame
                && frame != 0
            {
                frame = field(frame, offset);
            }
            while frame != 0 && count <= MAX_FRAMES {
                if layout.frame_owner.is_none_or(|offset| field::<u8>(frame, offset) < FIRST_HIDDEN_OWNER) {
                    let code = field::<usize>(frame, layout.frame_code) & !REFERENCE_TAGS;
                    let instruction = match layout.code_instructions {
                        Some(_) => field(frame, layout.frame_instruction),
                        None => field::<i32>(frame, layout.frame_instruction).max(0) as usize,
                    };
                    self.positions[count] = Position { code, instruction };
                    count += 1;
                    let mixed = (code.rotate_left(24) ^ instruction) as u64;
                    hash = (hash.rotate_left(23) ^ mixed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                }
                frame = field(frame, layout.frame_previous);
            }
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
