//! Typed device memory. Each module uses only those before it in this list: `home`, `loan`, `block`, `view`,
//! `buffer`, `allocator`.

mod allocator;
mod block;
mod buffer;
mod home;
mod loan;
mod view;

pub use allocator::Allocator;
pub use buffer::Buffer;
pub use view::{View, ViewMut};
