//! Chooses the allocations and frees to pass to the recorder.

use std::ffi::c_void;
use std::sync::atomic::{AtomicIsize, AtomicPtr, AtomicU8, Ordering};

use crate::interface::{Mode, Recorder};
use crate::next::malloc;
use crate::thread;

const FILTER_BITS: u32 = 16;

static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
static OUR_HEAP_BYTES: AtomicIsize = AtomicIsize::new(0);

/// A counting filter of recorded addresses, so that most frees need only one load. Its counters saturate.
static RECORDED: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; 1 << FILTER_BITS];

#[inline(always)]
fn recorded_like(block: *mut c_void) -> &'static AtomicU8 {
    &RECORDED[(block as usize).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - FILTER_BITS)]
}

pub fn attach(recorder: &'static Recorder) {
    RECORDER.store(std::ptr::from_ref(recorder).cast_mut(), Ordering::Release);
}

#[inline(always)]
pub fn recorder() -> Option<&'static Recorder> {
    // SAFETY: it is null, or the static reference that `attach` was given.
    unsafe { RECORDER.load(Ordering::Acquire).as_ref() }
}

#[inline(always)]
pub fn is_ours(recorder: &Recorder, caller: usize) -> bool {
    recorder.around_ours.holds(caller) && recorder.ours.iter().any(|code| code.holds(caller))
}

pub extern "C" fn our_heap_bytes() -> usize {
    OUR_HEAP_BYTES.load(Ordering::Relaxed).max(0) as usize
}

/// Runs a call to the recorder, which must neither see its own allocations nor change `errno`.
pub fn inside<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = thread::in_mode(Mode::Inside, call);
        *errno = saved;
        result
    }
}

#[inline(always)]
pub fn allocated(block: *mut c_void, size: usize, caller: usize) -> *mut c_void {
    let Some(recorder) = recorder().filter(|_| !block.is_null()) else { return block };
    let thread = thread::current();
    if is_ours(recorder, caller) {
        count_ours(block, 1);
    } else if thread.mode.get() == Mode::Observed {
        // SAFETY: the mode says that no other hook on this thread is using it.
        let sampler = unsafe { &mut *thread.sampler.get() };
        if size < sampler.always_from && size < sampler.countdown {
            sampler.countdown -= size;
        } else {
            show(recorder, block, size, caller);
        }
    }
    block
}

#[inline(never)]
fn show(recorder: &Recorder, block: *mut c_void, size: usize, caller: usize) {
    // SAFETY: the mode is `Inside` for the call, so no other hook on this thread uses the sampler.
    let sampler = || unsafe { &mut *thread::current().sampler.get() };
    let record = || (recorder.allocated)(block as usize, size, caller, sampler());
    if !recorder.loader.holds(caller) && inside(record) {
        let _ = recorded_like(block)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_add(1));
    }
}

/// Call before the block is freed, while its address cannot be reused.
#[inline(always)]
pub fn freeing(block: *mut c_void, caller: usize) {
    let Some(recorder) = recorder().filter(|_| !block.is_null()) else { return };
    if is_ours(recorder, caller) {
        count_ours(block, -1);
    } else if recorded_like(block).load(Ordering::Relaxed) != 0 {
        forget(recorder, block, caller);
    }
}

#[inline(never)]
fn forget(recorder: &Recorder, block: *mut c_void, caller: usize) {
    if may_call_recorder() && !recorder.loader.holds(caller) && inside(|| (recorder.freed)(block as usize)) {
        let lower = |count: u8| (count != u8::MAX).then(|| count.saturating_sub(1));
        let _ = recorded_like(block).fetch_update(Ordering::Relaxed, Ordering::Relaxed, lower);
    }
}

pub extern "C-unwind" fn release_with(release: extern "C-unwind" fn(usize), block: usize) {
    // Restoring the mode also keeps this from being a tail call.
    thread::in_mode(Mode::Inside, || release(block));
}

pub fn may_call_recorder() -> bool {
    matches!(thread::current().mode.get(), Mode::Observed | Mode::Unobserved)
}

#[inline(never)]
fn count_ours(block: *mut c_void, sign: isize) {
    OUR_HEAP_BYTES.fetch_add(sign * malloc::usable_size(block) as isize, Ordering::Relaxed);
}
