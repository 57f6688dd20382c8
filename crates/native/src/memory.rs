//! Reads this process's memory through the kernel, so that a wrong address gives `None` and never a fault.
//!
//! Other threads may change or free what is being read. A reader keeps the pages that it has seen, so use one for
//! a moment only.

use std::fs::File;
use std::os::unix::fs::FileExt;

const PAGE: usize = 4096;
pub const WORD: usize = size_of::<usize>();
const CACHED_PAGES: usize = 256;
const LONGEST_NAME: usize = 256;

/// How the kernel is asked.
enum Access {
    Call(libc::pid_t),
    /// For a sandbox, which may refuse `process_vm_readv` or kill the process for it.
    File(File),
}

impl Access {
    fn call() -> Option<Self> {
        (!is_filtered()).then(|| Self::Call(std::process::id() as libc::pid_t))
    }

    fn file() -> Option<Self> {
        File::open("/proc/thread-self/mem").ok().map(Self::File)
    }

    fn read(&self, address: usize, bytes: &mut [u8]) -> bool {
        match self {
            Self::File(file) => file.read_exact_at(bytes, address as u64).is_ok(),
            Self::Call(pid) => {
                let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
                let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
                // SAFETY: the kernel writes only to `bytes`, and checks the other address.
                unsafe { libc::process_vm_readv(*pid, &local, 1, &remote, 1, 0) == bytes.len() as isize }
            }
        }
    }

    fn word(&self, address: usize) -> Option<usize> {
        let mut bytes = [0; WORD];
        self.read(address, &mut bytes).then(|| usize::from_ne_bytes(bytes))
    }
}

/// Reads a single word, for far less than a new [`Memory`] costs.
pub fn read_word(address: usize) -> Option<usize> {
    Access::call().and_then(|call| call.word(address)).or_else(|| Access::file()?.word(address))
}

pub struct Memory {
    access: Access,
    /// For each place in the cache: the page's number, and whether it could be read.
    tags: Vec<(usize, bool)>,
    pages: Vec<u8>,
}

impl Memory {
    /// `None` if the kernel allows neither way of reading.
    pub fn new() -> Option<Self> {
        let tags = vec![(0, false); CACHED_PAGES];
        let call = Access::call().filter(|call| call.word(tags.as_ptr() as usize).is_some());
        Some(Self { access: call.or_else(Access::file)?, tags, pages: vec![0; CACHED_PAGES * PAGE] })
    }

    fn page(&mut self, number: usize) -> Option<&[u8]> {
        let place = number % CACHED_PAGES;
        let page = &mut self.pages[place * PAGE..][..PAGE];
        if self.tags[place].0 != number {
            self.tags[place] = (number, self.access.read(number * PAGE, page));
        }
        self.tags[place].1.then_some(page)
    }

    pub fn byte(&mut self, address: usize) -> Option<u8> {
        is_possible(address).then(|| self.page(address / PAGE))?.map(|page| page[address % PAGE])
    }

    pub fn word(&mut self, address: usize) -> Option<usize> {
        if !is_pointer(address) {
            return None;
        }
        self.page(address / PAGE)?[address % PAGE..].first_chunk().copied().map(usize::from_ne_bytes)
    }

    /// The word that lies so many bytes into an object.
    pub fn at(&mut self, object: usize, offset: usize) -> Option<usize> {
        is_pointer(object).then(|| self.word(object.wrapping_add(offset)))?
    }

    /// An object's word, by its index.
    pub fn field(&mut self, object: usize, index: usize) -> Option<usize> {
        self.at(object, index.wrapping_mul(WORD))
    }

    /// Up to `count` words: fewer if the memory ends.
    pub fn words(&mut self, address: usize, count: usize) -> Vec<usize> {
        (0..count).map_while(|index| self.field(address, index)).collect()
    }

    /// Those of `count` words that can be read and are not 0.
    pub(crate) fn nonzero_words(&mut self, address: usize, count: usize) -> Vec<usize> {
        let (mut words, mut at, end) =
            (Vec::new(), address & !(WORD - 1), address.saturating_add(count * WORD));
        while is_possible(at) && at < end {
            let length = (PAGE - at % PAGE).min(end - at);
            let bytes = self.page(at / PAGE).map_or(&[][..], |page| &page[at % PAGE..][..length]);
            if *bytes != [0; PAGE][..bytes.len()] {
                words.extend(
                    bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&word| usize::from_ne_bytes(word))
                        .filter(|&word| word != 0),
                );
            }
            at += length;
        }
        words
    }

    /// The start of a C string.
    pub fn name(&mut self, address: usize) -> Vec<u8> {
        (0..LONGEST_NAME)
            .map_while(|at| self.byte(address.wrapping_add(at)).filter(|&byte| byte != 0))
            .collect()
    }
}

/// Whether this thread has a seccomp filter. What one does with a call cannot be asked, only tried.
fn is_filtered() -> bool {
    // SAFETY: this request takes no arguments.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) > 0 }
}

fn is_possible(address: usize) -> bool {
    (PAGE..1 << 57).contains(&address)
}

pub fn is_pointer(word: usize) -> bool {
    is_possible(word) && word.is_multiple_of(WORD)
}
