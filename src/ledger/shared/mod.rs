//! The shared mapping: the part of a ledger that other processes can read, while it runs and after SIGKILL.
//!
//! It is a file in `/dev/shm` with a header, extents of block slots and event rings, and a journal of records.

mod layout;
mod mapping;
mod reader;
mod region;

pub use layout::{DEVICES, Entry, ExtentKind, Slot, merge_rings};
pub use mapping::Mapping;
pub use reader::Reader;
pub use region::{Plain, Region};
