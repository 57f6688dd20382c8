//! From findings to text and JSON.
#![forbid(unsafe_code)]

pub mod diff;
pub mod json;
pub mod retained;
pub mod text;
