//! How many passes over a model's layers make one call of it, from the order of allocations and frees.
//!
//! Each layer but the first lets go of the result of the one before, so the order repeats only with the model.

use super::trend::MIN_SAMPLES;
use vramtrace_capture::{Capture, Origin, Series};

/// Of the origins that `counts` accepts, once the first quarter of the series has warmed up.
pub fn passes_in_a_repeat(
    capture: &Capture,
    series: &Series,
    counts: impl Fn(&Origin) -> bool,
) -> Option<u64> {
    let remembered = capture.events.first()?.event;
    let from = series.samples[series.samples.len() / 4..].iter().find(|sample| sample.event >= remembered)?;
    let to = series.samples.last()?;
    let events = capture.events.iter().filter(|event| from.event < event.event && event.event <= to.event);
    let order: Vec<_> = events
        .map(|event| (capture.origin(event.origin), event.action))
        .filter(|(origin, _)| origin.space.kind.is_live_on_device() && counts(origin))
        .map(|(origin, action)| (origin.python, action))
        .collect();
    let repeats = order.len() as f64 / period(&order)? as f64;
    let passes = (to.pass.saturating_sub(from.pass) as f64 / repeats).round() as u64;
    (repeats >= MIN_SAMPLES as f64 && passes > 0).then_some(passes)
}

/// The shortest shift that leaves a sequence unchanged, by Knuth, Morris and Pratt's table of borders.
fn period<T: PartialEq>(items: &[T]) -> Option<usize> {
    let mut borders = vec![0; items.len()];
    for at in 1..items.len() {
        let mut border = borders[at - 1];
        while border > 0 && items[at] != items[border] {
            border = borders[border - 1];
        }
        borders[at] = border + usize::from(items[at] == items[border]);
    }
    Some(items.len() - borders.last()?)
}
