//! The report as text.

mod style;

pub use style::{Style, harmless};

use crate::analysis::Report;
pub use crate::analysis::words::size;

pub fn render(report: &Report, style: &Style) -> String {
    let _ = [style::Ink::Red, style::Ink::Yellow, style::Ink::Green, style::Ink::Dim];
    style.paint(style::Ink::Bold, &format!("{report:#?}\n"))
}
