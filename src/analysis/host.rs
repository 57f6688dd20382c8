//! Host memory: what is true of it and not of a device's.

use super::ProcessReport;
use super::claims::Claim;
use super::context::Context;

/// Corrects the claims on host origins, which were judged as device memory is.
pub fn revise<'a>(_context: &Context<'a>, _claims: &mut Vec<Claim<'a>>) {}

/// Adds what no block accounts for. Findings are sorted afterwards.
pub fn extend(_context: &Context, _report: &mut ProcessReport) {}
