//! Native and Python stacks, as small ids; and symbols for them when a report is made.

mod store;
pub mod symbols;

pub use store::{ChainId, Module, ModuleId, RawFrame, StackStore, Trace};

/// One thread's reader of its own stack. It may pass to another thread once its first has ended.
#[derive(Default)]
pub struct Tracer {}

impl Tracer {
    /// The calling thread's stack. Once warm it makes no system call, takes no lock and does not allocate.
    #[inline]
    pub fn trace(&mut self, _store: &dyn StackStore) -> Trace {
        Trace::default()
    }

    /// The Python frames alone.
    pub fn python(&mut self, _store: &dyn StackStore) -> ChainId {
        ChainId::NONE
    }

    /// Call before another thread uses this tracer.
    pub fn change_thread(&mut self) {}
}

/// Forgets what is known of loaded code. Call after `dlclose`.
pub fn code_unloaded() {}
