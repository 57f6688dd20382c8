//! The pool, the stacks and the ledger put together.

pub mod engine;
pub mod record;
