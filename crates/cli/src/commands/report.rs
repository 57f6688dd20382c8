//! `vramtrace report`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{ValueEnum, ValueHint};
use vramtrace::internal::options::DEFAULT_OUTPUT;
use vramtrace_html as html;
use vramtrace_report::text::Style;
use vramtrace_report::{json, text};
use vramtrace_snapshot as torch;

use crate::analysed::{Analysed, analysis_settings};
use crate::failure::{Failure, Result};
use crate::inputs::{self, Selection};
use crate::launch::settings::GateArgs;
use crate::runs::Choice;
use crate::terminal;

const AFTER_HELP: &str = "\
Of a folder that holds several runs, the newest is read. A job that is still running is asked for its holders first.

Examples:
  vramtrace report vramtrace-out --all
  vramtrace report vramtrace-out --run 1
  vramtrace report vramtrace-out -o report.html
  vramtrace report snapshot.pickle --format json
  vramtrace report /scratch/job --fail-on-leak --suppressions known-leaks.txt";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Capture files, folders of them, or PyTorch snapshots
    #[arg(value_name = "CAPTURE", default_value = DEFAULT_OUTPUT, value_hint = ValueHint::AnyPath)]
    captures: Vec<PathBuf>,
    /// By default, the one that FILE's extension names (.json, .html, .pickle), or else text
    #[arg(long)]
    format: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// In text, list every finding with its stacks
    #[arg(long)]
    all: bool,
    /// Which of a folder's runs to read: a number (the oldest is 1), newest or all
    #[arg(long, value_name = "RUN", default_value = "newest")]
    run: Choice,
    #[command(flatten)]
    gate: GateArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// One page that works offline
    Html,
    /// A PyTorch memory snapshot of one process
    Torch,
}

impl Args {
    fn format(&self) -> Format {
        let extension = self.output.as_ref().and_then(|file| file.extension()?.to_str());
        self.format.unwrap_or(match extension.map(str::to_ascii_lowercase).as_deref() {
            Some("json") => Format::Json,
            Some("html" | "htm") => Format::Html,
            Some("pickle" | "pkl") => Format::Torch,
            _ => Format::Text,
        })
    }

    fn check_output(&self) -> Result<()> {
        let Some(output) = &self.output else {
            let is_for_people = matches!(self.format(), Format::Text | Format::Json);
            return if is_for_people || !io::stdout().is_terminal() {
                Ok(())
            } else {
                Err(Failure::new("this format is not for a terminal; name a file with -o"))
            };
        };
        if inputs::files(&self.captures)?
            .iter()
            .any(|file| inputs::identity(file) == inputs::identity(output))
        {
            return Err(Failure::new(format_args!("{} is being read; name another file", output.display())));
        }
        Ok(())
    }
}

pub fn main(args: &Args) -> Result<u8> {
    let options = args.gate.options()?;
    args.check_output()?;
    let settings = analysis_settings(&options)?;
    let selection = Selection::new(&args.captures, args.run)?;
    // A text report on standard output already shows the notes.
    if args.format() != Format::Text || args.output.is_some() {
        selection.say_notes();
    }
    let analysed = Analysed::of_selection(&selection, &settings)?;
    let report = &analysed.report;
    let bytes = match args.format() {
        Format::Text => {
            let style = if args.output.is_some() { Style::plain() } else { Style::for_stdout() };
            text::render(report, &Style { full: args.all, ..style }).into_bytes()
        }
        Format::Json => json::render(report).into_bytes(),
        Format::Html => html::render(report, |process| analysed.capture_of(process)).into_bytes(),
        Format::Torch => snapshot(&selection)?,
    };
    match &args.output {
        Some(file) => terminal::write_file(file, &bytes)?,
        None => terminal::print(bytes)?,
    }
    Ok(if options.fail_on_leak { analysed.gate() } else { 0 })
}

fn snapshot(selection: &Selection) -> Result<Vec<u8>> {
    let capture = inputs::open(selection.single("a snapshot holds one process")?, torch::Events::All)?;
    if capture.truncated {
        terminal::say("the capture is truncated, so the snapshot has only what it held");
    }
    Ok(torch::export(&capture))
}
