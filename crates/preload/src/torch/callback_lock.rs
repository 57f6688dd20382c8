//! Keeps a forked child from hanging on the mutex of PyTorch's list of observers.
//!
//! Each thread copies that list under the mutex, at its first operator and after any change. With our observer in the
//! list the copy calls malloc, which waits for a fork that is under way. So a child is likely to inherit the mutex
//! locked, and nothing there would unlock it. PyTorch does not export the list, so it is found by its content.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use vramtrace::internal::loader;

use crate::memory::{Memory, WORD, is_pointer};

/// The words of an entry of the list, which begins with the observer's first function.
const ENTRY_WORDS: usize = 7;
const MOST_ENTRIES: usize = 64;
/// The mutex follows the three words of the list's `std::vector`.
const VECTOR_WORDS: usize = 3;

static MUTEX: AtomicUsize = AtomicUsize::new(0);

/// The variables of the library that has this function, less those that are read-only once it is loaded.
pub fn variables_beside(function: usize) -> Option<Range<usize>> {
    let mut found = None;
    loader::any_object(|info, _| {
        // SAFETY: the loader gives an object's program headers, and their number.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let of_type = |kind| headers.iter().filter(move |it| it.p_type == kind);
        let span = |it: &libc::Elf64_Phdr| {
            let start = info.dlpi_addr.wrapping_add(it.p_vaddr) as usize;
            start..start + it.p_memsz as usize
        };
        let is_it = of_type(libc::PT_LOAD).any(|it| span(it).contains(&function));
        if is_it {
            let constants_end = of_type(libc::PT_GNU_RELRO).map(|it| span(it).end).max().unwrap_or(0);
            let data = of_type(libc::PT_LOAD).find(|it| it.p_memsz > it.p_filesz).map(span);
            found = data.map(|data| data.start.max(constants_end).next_multiple_of(WORD)..data.end);
        }
        is_it
    });
    found
}

/// Looks among `variables` for the list that has the observer whose first function is `start`, and notes its mutex.
pub fn find(variables: Range<usize>, start: usize) -> Option<()> {
    let mut memory = Memory::new()?;
    let mut is_list = |at: &usize| {
        let Some((begin, end)) = memory.field(*at, 0).zip(memory.field(*at, 1)) else { return false };
        let entries = end.wrapping_sub(begin) / (ENTRY_WORDS * WORD);
        is_pointer(begin)
            && (1..=MOST_ENTRIES).contains(&entries)
            && end == begin + entries * ENTRY_WORDS * WORD
            && (0..entries).any(|entry| memory.field(begin, entry * ENTRY_WORDS) == Some(start))
    };
    let mutex = variables.step_by(WORD).find(&mut is_list)? + VECTOR_WORDS * WORD;
    // A plain mutex has a state of at most 2, then its owner, and then zeros.
    let is_plain = memory.field(mutex, 0)? <= 2 && memory.words(mutex + 2 * WORD, 3) == [0; 3];
    is_plain.then(|| MUTEX.store(mutex, Relaxed))
}

/// The thread that held the mutex does not exist in the child. It was only copying the list, or setting a flag in it.
pub fn forked() {
    if let mutex @ 1.. = MUTEX.load(Relaxed) {
        // SAFETY: this is a plain mutex in a library that stays loaded, and the child has no other thread.
        unsafe { (mutex as *mut libc::pthread_mutex_t).write(libc::PTHREAD_MUTEX_INITIALIZER) };
    }
}
