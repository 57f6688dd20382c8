//! From findings to text, JSON, HTML and PyTorch snapshots.

pub mod diff;
pub mod html;
pub mod json;
pub mod retained;
pub mod text;
pub mod torch;
