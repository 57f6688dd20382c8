//! `vramtrace diff`

use std::path::PathBuf;

use clap::{ValueEnum, ValueHint};
use vramtrace_analysis::{self as analysis, Diff, Settings};
use vramtrace_report::text::Style;
use vramtrace_report::{self as report, json};
use vramtrace_snapshot::Events;

use crate::analysed::Analysed;
use crate::failure::{Failure, Result};
use crate::inputs;
use crate::terminal;

const AFTER_HELP: &str = "\
Examples:
  vramtrace diff yesterday/ today/
  vramtrace diff vramtrace-out --marks warm evaluated";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A capture file, a folder of them, or a PyTorch snapshot
    #[arg(value_hint = ValueHint::AnyPath)]
    before: PathBuf,
    /// Another
    #[arg(required_unless_present = "marks", conflicts_with = "marks", value_hint = ValueHint::AnyPath)]
    after: Option<PathBuf>,
    /// Compare two moments that the program named with mark()
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], action = clap::ArgAction::Set)]
    marks: Vec<String>,
    /// The form of the output
    #[arg(long, default_value = "text")]
    format: Format,
    /// In text, list every change
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main(args: &Args) -> Result<u8> {
    let diff = compare(args)?;
    terminal::print(match args.format {
        Format::Text => report::diff::render(&diff, &Style { full: args.all, ..Style::for_stdout() }),
        Format::Json => json::render_diff(&diff),
    })?;
    Ok(0)
}

fn compare(args: &Args) -> Result<Diff> {
    if let Some(after) = &args.after {
        let analyse = |path| Analysed::of_selection(&inputs::newest(path)?, &Settings::default());
        return Ok(analysis::diff(&analyse(&args.before)?.report, &analyse(after)?.report));
    }
    let selection = inputs::newest(&args.before)?;
    let file = selection.single("marks belong to one process")?;
    inputs::ask_running(&selection.files);
    analysis::diff_marks(&inputs::open(file, Events::Recent)?, &args.marks[0], &args.marks[1])
        .map_err(Failure::new)
}
