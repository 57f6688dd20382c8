//! The CI gate: whether a report passes. The command, the shim, the Rust library and Python all ask here.

use super::{ProcessReport, Report};
use vramtrace_capture::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Pass,
    Leak,
    /// Guard mode found an overrun or a write after free.
    BadWrite,
    /// No leak showed, but one may have been missed. The text says why.
    Unsure(&'static str),
}

impl Gate {
    /// The exit status under `--fail-on-leak`.
    pub fn status(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Leak | Self::BadWrite => 23,
            Self::Unsure(_) => 2,
        }
    }

    /// The line for standard error, where the report alone does not explain the status.
    pub fn message(self) -> Option<String> {
        let reason = match self {
            Self::Pass | Self::Leak => return None,
            Self::BadWrite => "guard mode found a bad write",
            Self::Unsure(reason) => reason,
        };
        Some(format!("--fail-on-leak cannot pass, as {reason}"))
    }
}

/// Whether these bytes are enough to fail the gate.
pub fn reaches_threshold(bytes: u64, leak_threshold: u64) -> bool {
    bytes > 0 && bytes >= leak_threshold
}

impl Report {
    /// A report passes only if it saw the whole run, and explained everything that grew.
    pub fn gate(&self) -> Gate {
        let any = |test: &dyn Fn(&ProcessReport) -> bool| self.processes.iter().any(test);
        let is_large = |bytes| reaches_threshold(bytes, self.leak_threshold);
        if any(&|process| is_large(process.leaked_bytes())) {
            return Gate::Leak;
        }
        // A bad free is left out: the program got the driver's error for it, and no memory was harmed.
        let is_write = |fault| !matches!(fault, Fault::DoubleFree | Fault::InteriorFree);
        if any(&|process| process.misuse.iter().any(|misuse| is_write(misuse.fault))) {
            return Gate::BadWrite;
        }
        let doubts = [
            (self.unreadable_captures > 0, "a capture could not be read"),
            (self.processes.is_empty(), "nothing was recorded"),
            (any(&|process| process.is_truncated), "a capture is truncated"),
            (
                any(&|process| is_large(process.unexplained_bytes)),
                "something grew that could not be explained",
            ),
            (!any(&|process| process.judged), "the run was too short to judge"),
        ];
        doubts
            .into_iter()
            .find(|&(applies, _)| applies)
            .map_or(Gate::Pass, |(_, reason)| Gate::Unsure(reason))
    }

    /// Whether the gate finds a leak. False is not the same as a pass.
    pub fn fails_gate(&self) -> bool {
        self.gate() == Gate::Leak
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Finding, Verdict};

    #[test]
    fn a_leak_outranks_every_doubt_and_any_doubt_stops_a_pass() {
        let healthy = ProcessReport { judged: true, ..ProcessReport::default() };
        let leaking = |bytes| {
            let findings = vec![Finding { verdict: Verdict::Leak, bytes, ..Finding::default() }];
            ProcessReport { findings, ..healthy.clone() }
        };
        let unexplained = |unexplained_bytes| ProcessReport { unexplained_bytes, ..healthy.clone() };
        let truncated = ProcessReport { is_truncated: true, ..healthy.clone() };
        let cases = [
            (vec![healthy.clone(), ProcessReport::default()], 0, 0),
            (vec![leaking(9), leaking(9), unexplained(9)], 0, 0),
            (vec![leaking(10), truncated.clone()], 1, 23),
            (vec![unexplained(10)], 0, 2),
            (vec![truncated], 0, 2),
            (vec![healthy.clone()], 1, 2),
            (vec![ProcessReport::default()], 0, 2),
            (vec![], 0, 2),
        ];
        for (processes, unreadable_captures, status) in cases {
            let report = Report { processes, unreadable_captures, leak_threshold: 10, ..Report::default() };
            assert_eq!(report.gate().status(), status, "{report:?}");
        }
    }
}
