//! The calling thread's native frames.

mod chains;
mod loaded;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use super::{ChainId, StackStore};
use chains::Chains;

/// The return addresses of one stack, innermost first.
#[derive(Default)]
struct Addresses {
    list: Vec<usize>,
    /// Outer frames were left out.
    cut: bool,
}

#[derive(Default)]
pub(super) struct NativeReader {
    #[cfg(target_arch = "x86_64")]
    fast: x86_64::Unwinder,
    /// Python's evaluation function. The native stack stops there, and Python's frames continue it.
    eval_loop: Option<usize>,
    addresses: Addresses,
    chains: Chains,
}

impl NativeReader {
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn chain(&mut self, store: &dyn StackStore) -> ChainId {
        let mut saved_bp = 0;
        let start = x86_64::Start::here(&mut saved_bp);
        // SAFETY: `start` describes this frame, which lasts until the end of this function.
        let chain = unsafe { self.fast.predicted(start).unwrap_or_else(|| self.unpredicted(start, store)) };
        // The memo reads `saved_bp` from the stack, so the compiler must keep its slot until here.
        std::hint::black_box(&saved_bp);
        chain
    }

    /// # Safety
    /// `start` describes a live frame of this thread.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    unsafe fn unpredicted(&mut self, start: x86_64::Start, store: &dyn StackStore) -> ChainId {
        // SAFETY: the caller's promise.
        if let Some(chain) = unsafe { self.fast.recall(start) } {
            return chain;
        }
        // SAFETY: the caller's promise.
        if !unsafe { self.fast.unwind(start, self.eval_loop, &mut self.addresses) } {
            return self.portable_chain(store);
        }
        let chain = self.chains.id(&self.addresses, self.eval_loop, store);
        self.fast.remember(start, chain);
        chain
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn chain(&mut self, store: &dyn StackStore) -> ChainId {
        self.portable_chain(store)
    }

    fn portable_chain(&mut self, store: &dyn StackStore) -> ChainId {
        portable::unwind(self.eval_loop, &mut self.addresses);
        self.chains.id(&self.addresses, self.eval_loop, store)
    }

    #[inline]
    pub fn expect_next(&self) {
        #[cfg(target_arch = "x86_64")]
        self.fast.expect_next();
    }

    pub fn change_thread(&mut self) {
        #[cfg(target_arch = "x86_64")]
        self.fast.change_thread();
    }

    pub fn forget_code(&mut self, eval_loop: Option<usize>) {
        *self = Self { eval_loop, ..Self::default() };
    }
}
