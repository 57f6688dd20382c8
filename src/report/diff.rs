//! A diff as text.

use super::text::Style;
use crate::analysis::Diff;

pub fn render(diff: &Diff, _style: &Style) -> String {
    format!("{diff:#?}\n")
}
