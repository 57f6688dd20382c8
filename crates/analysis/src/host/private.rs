//! Pages that a forked worker copies from its parent. No allocation shows them.

use super::resident::Readings;
use crate::context::Context;
use crate::remedies::Remedy;
use crate::{Finding, Memory, Site, Verdict};

/// A copied page was resident already, so the private part of the worker's memory grows while the whole does not.
pub fn finding(context: &Context, readings: &Readings) -> Option<Finding> {
    let bytes = readings.lasting_growth(|reading| reading.copied())?;
    let steps = context.steps()?;
    let call = steps.call.cloned().unwrap_or_default();
    let site =
        Site { file: call.file, line: steps.line, function: Some(call.function), bytes, ..Site::default() };
    Some(Finding {
        verdict: Verdict::Leak,
        memory: Memory::Host,
        bytes,
        bytes_per_step: readings.slope(|reading| reading.copied()).and_then(|rate| rate.try_into().ok()),
        growing: Some(steps.steps()),
        what: Some("pages copied from the parent process".into()),
        reason: Some("this worker's private memory grew with no allocation".into()),
        advice: Remedy::ShareArrays.to_string(),
        sites: vec![site],
        is_apart: true,
        ..Finding::default()
    })
}
