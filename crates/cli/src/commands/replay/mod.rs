//! `vramtrace replay`

mod trace;

use std::fmt::Write;
use std::path::PathBuf;

use clap::ValueHint;
use vramtrace::internal::options::parse_size;
use vramtrace_analysis::words::size;
use vramtrace_snapshot::Events;

use self::trace::{Outcome, Trace};
use crate::failure::{Failure, Result};
use crate::{inputs, terminal};

const AFTER_HELP: &str = "\
No GPU is used. A capture keeps only its most recent allocations and frees; blocks that were live before them
are allocated first. The status is 1 if the replay runs out of memory.

Examples:
  vramtrace replay snapshot.pickle
  vramtrace replay vramtrace-out --memory 8GiB";

const OUT_OF_MEMORY: u8 = 1;
/// The device size to assume when a trace does not record one, unless the trace needs more.
const USUAL_MEMORY: u64 = 80 << 30;

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A capture file, a folder with one, or a PyTorch snapshot
    #[arg(default_value = vramtrace::internal::options::DEFAULT_OUTPUT, value_hint = ValueHint::AnyPath)]
    capture: PathBuf,
    /// The memory that the pool may take on each device [default: the recorded device's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
}

pub fn main(args: &Args) -> Result<u8> {
    let selection = inputs::newest(&args.capture)?;
    let file = selection.single("a replay is of one process")?;
    let capture = inputs::open(file, Events::All)?;
    let traces = Trace::of_each_device(&capture);
    if traces.is_empty() {
        return Err(Failure::new(format_args!(
            "{} has no history of device allocations to replay",
            file.display()
        )));
    }
    let mut text = String::from("Replayed through vramtrace's pool, with no GPU.\n");
    let mut status = 0;
    for (&index, trace) in &traces {
        let device = capture.devices.iter().find(|device| device.index == index);
        let recorded = device.filter(|device| device.peak_live_bytes > 0);
        let roomy = USUAL_MEMORY.max(recorded.map_or(0, |device| device.peak_live_bytes.saturating_mul(2)));
        let memory = args.memory.or(device.and_then(|device| device.total_bytes)).unwrap_or(roomy);
        let outcome = trace.replay(memory);
        let peaks = recorded.map(|device| (device.peak_reserved_bytes, device.peak_live_bytes));
        describe(&mut text, index, trace, memory, &outcome, peaks).expect("a string takes any text");
        if outcome.shortage.is_some() {
            status = OUT_OF_MEMORY;
        }
    }
    terminal::print(text).map(|()| status)
}

fn describe(
    text: &mut String,
    index: u8,
    trace: &Trace,
    memory: u64,
    outcome: &Outcome,
    recorded_peaks: Option<(u64, u64)>,
) -> std::fmt::Result {
    let usage = outcome.usage;
    let allocations = trace.allocations();
    writeln!(
        text,
        "\ncuda:{index}   {allocations} allocations, {} of them made before the history began",
        trace.inherited
    )?;
    if let Some(shortage) = &outcome.shortage {
        let (asked, live, memory) = (size(shortage.bytes), size(usage.used), size(memory));
        let number = shortage.allocation;
        return writeln!(
            text,
            "  OUT OF MEMORY  allocation {number} asked for {asked} with {live} live, of {memory}"
        );
    }
    let peaks = |reserved, live| {
        format!(
            "{} reserved for {} live ({:.3} times)",
            size(reserved),
            size(live),
            reserved as f64 / live as f64
        )
    };
    writeln!(text, "  peak         {}", peaks(usage.peak_reserved, usage.peak_used))?;
    if let Some((reserved, live)) = recorded_peaks.filter(|&(reserved, _)| reserved > 0) {
        writeln!(text, "  as recorded  {}, over the whole run", peaks(reserved, live))?;
    }
    writeln!(
        text,
        "  driver       {} allocations, {} releases",
        usage.driver_allocations, usage.driver_releases
    )?;
    let each = outcome.elapsed.as_nanos() / allocations as u128;
    writeln!(text, "  host time    {each} ns an allocation, with its free and the pool's growth")
}
