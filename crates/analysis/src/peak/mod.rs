//! Explains a peak or a shortage.

mod frames;

pub use frames::phase_of;
