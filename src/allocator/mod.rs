//! The pool, the stacks and the ledger put together.

pub mod api;
pub mod engine;
pub mod record;
