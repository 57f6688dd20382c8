//! `vramtrace env`

use std::os::unix::ffi::OsStrExt;

use crate::analysed::analysis_settings;
use crate::failure::Result;
use crate::launch::environment;
use crate::launch::settings::TraceArgs;
use crate::terminal;

const AFTER_HELP: &str = "\
The output is for sh, bash, zsh and fish. Each traced process prints its own report when it exits.

Examples:
  (eval \"$(vramtrace env)\"; python train.py)
  vramtrace env --host -o /scratch/captures > trace.sh";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    let settings = args.trace.settings()?;
    // A bad suppressions file should fail here, not as each process exits.
    analysis_settings(&settings.options)?;
    let mut script = Vec::new();
    for (name, value) in environment::traced(&settings)? {
        script.extend(format!("export {name}='").bytes());
        for &byte in value.as_bytes() {
            match byte {
                // fish gives a backslash a meaning even within single quotes.
                b'\'' | b'\\' => script.extend([b'\'', b'\\', byte, b'\'']),
                _ => script.push(byte),
            }
        }
        script.extend(b"'\n");
    }
    terminal::print(script).map(|()| 0)
}
