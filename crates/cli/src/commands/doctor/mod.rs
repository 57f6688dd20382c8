//! `vramtrace doctor`. Each check runs the feature itself where it can.

pub mod probe;

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::ValueHint;
use vramtrace::internal::ledger;
use vramtrace::internal::options::Options;
use vramtrace_analysis::words::size;
use vramtrace_report::text::{Ink, Style, harmless};

use crate::failure::{Failure, Result, cause};
use crate::launch::libraries::{Libraries, SHIM, file_system};
use crate::launch::settings::{Settings, TraceArgs};
use crate::launch::{environment, program};
use crate::terminal;

const TIMEOUT: Duration = Duration::from_secs(120);
const LITTLE_SHARED_MEMORY: u64 = 128 << 20;

const AFTER_HELP: &str = "\
\"no\" marks what this machine lacks. \"FAIL\" marks what should work and does not, and makes the status 1.

Example:
  vramtrace doctor --python .venv/bin/python";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The Python to look at
    #[arg(long, value_name = "PROGRAM", default_value = "python3", value_hint = ValueHint::ExecutablePath)]
    python: OsString,
}

enum Outcome {
    Works(String),
    Lacking(String),
    Broken(String),
}

use Outcome::{Broken, Lacking, Works};

impl From<Result<String>> for Outcome {
    fn from(result: Result<String>) -> Self {
        result.map_or_else(|failure| Broken(failure.message), Works)
    }
}

pub fn main(args: &Args) -> Result<u8> {
    let mut status = 0;
    let mut show = |subject: &str, outcome: Outcome| {
        let (word, ink, text) = match &outcome {
            Works(text) => ("ok  ", Ink::Green, text),
            Lacking(text) => ("no  ", Ink::Yellow, text),
            Broken(text) => ("FAIL", Ink::Red, text),
        };
        status |= u8::from(matches!(outcome, Broken(_)));
        let word = Style::for_stdout().paint(ink, word);
        terminal::print(format!("{word}  {subject:14} {}\n", harmless(text)))
    };

    show("variables", TraceArgs::default().settings().map(|_| "no bad VRAMTRACE_* value".to_owned()).into())?;
    show("libraries", Libraries::unpack(&[SHIM]).map(|it| it.path(SHIM).display().to_string()).into())?;
    match output_of(&mut probe_command()?) {
        Ok(driver) => {
            show("driver", Works(driver))?;
            show("run", trace(Probed::Gpu).into())?;
        }
        Err(failure) => show("driver", Lacking(format!("{}; `run --sim` needs none", failure.message)))?,
    }
    show("run --sim", trace(Probed::SimulatedGpu).into())?;
    show("run --host", trace(Probed::Host).into())?;
    show("/dev/shm", shared_memory())?;
    let (python, torch) = python(&args.python);
    show("Python", python)?;
    if let Some(torch) = torch {
        show("PyTorch", torch)?;
    }
    Ok(status)
}

fn probe_command() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().map_err(|error| Failure::new(cause(&error)))?);
    command.arg("probe");
    Ok(command)
}

#[derive(Clone, Copy, PartialEq)]
enum Probed {
    Gpu,
    SimulatedGpu,
    Host,
}

/// Runs the probe under the shim, and looks for its block in the capture.
fn trace(memory: Probed) -> Result<String> {
    let (sim, host) = (memory != Probed::Gpu, memory == Probed::Host);
    let folder =
        tempfile::tempdir().map_err(|error| Failure::io("write to", &std::env::temp_dir(), &error))?;
    let options = Options { host, output: Some(folder.path().into()), ..Options::parse(|_| None).0 };
    let mut command = probe_command()?;
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"VRAMTRACE_"))
    {
        command.env_remove(name);
    }
    output_of(
        command
            .envs(environment::traced(&Settings { sim, gpu: None, options })?)
            .env("VRAMTRACE_REPORT", "off"),
    )?;

    let files = ledger::captures_in(folder.path()).unwrap_or_default();
    let file =
        files.first().ok_or_else(|| Failure::new("a test program ran, but nothing was intercepted"))?;
    let capture = ledger::settle(file).map_err(Failure::new)?;
    let block = capture.blocks.iter().find(|block| match capture.origin(block.origin).space.kind {
        kind if host => kind.is_host() && block.size >= probe::HOST_BYTES,
        kind => kind.is_live_on_device() && block.size == probe::DEVICE_BYTES,
    });
    let block = block.ok_or_else(|| Failure::new("a test program's block is not in its capture"))?;
    if capture.frames_of(capture.origin(block.origin).native).next().is_none() {
        return Err(Failure::new("a test program's block was recorded with no stack"));
    }
    let place = match (host, capture.process.simulated) {
        (true, _) => "the host",
        (false, true) => "the simulated GPU",
        (false, false) => "the GPU",
    };
    Ok(format!("a test block on {place} was recorded with its stack"))
}

/// Runs a command and returns its standard output. If it fails, the error is the last line of its standard
/// error.
fn output_of(command: &mut Command) -> Result<String> {
    let mut run = || -> std::io::Result<Result<String>> {
        let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut child =
            command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        let began = Instant::now();
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if began.elapsed() > TIMEOUT => {
                    return child.kill().map(|()| Err(Failure::new("a test program hung")));
                }
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        let (file, mut bytes) = (if status.success() { &mut stdout } else { &mut stderr }, Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        let text = String::from_utf8_lossy(&bytes);
        Ok(match text.lines().last() {
            _ if status.success() => Ok(text.trim().to_owned()),
            Some(line) => Err(Failure::new(line.trim_start_matches("vramtrace: "))),
            None => Err(Failure::new(format_args!("a test program ended with {status}"))),
        })
    };
    run().unwrap_or_else(|error| Err(program::failure_to_start(command.get_program(), &error)))
}

fn shared_memory() -> Outcome {
    let loss = "`top`, and the report on a killed program, may be up to 30 s behind";
    let folder = Path::new("/dev/shm");
    if let Err(error) = tempfile::tempfile_in(folder) {
        return Lacking(format!("{}, so {loss}", cause(&error)));
    }
    match file_system(folder).map_or(0, |status| status.f_bavail.saturating_mul(status.f_frsize)) {
        free @ ..LITTLE_SHARED_MEMORY => {
            Lacking(format!("only {} is free; if it runs short, {loss}", size(free)))
        }
        free => Works(format!("{} free, for `top` and for reports on killed programs", size(free))),
    }
}

/// Checks the interpreter, and its PyTorch if it has one.
fn python(program: &OsStr) -> (Outcome, Option<Outcome>) {
    let text = match output_of(Command::new(program).args(["-c", include_str!("python.py")])) {
        Ok(text) => text,
        Err(failure) => return (Lacking(failure.message), None),
    };
    let lines: Vec<_> = text.lines().collect();
    let &[implementation, version, threads, ref torch @ ..] = lines.as_slice() else {
        return (Lacking(format!("{} does not answer like a Python", program.display())), None);
    };
    let name = format!("{implementation} {version} ({})", program.display());
    let python = match (implementation, threads) {
        ("CPython", "gil") if vramtrace::internal::stack::can_read_python(version) => {
            Works(format!("{name}: stacks and holders"))
        }
        (_, "gil") => Lacking(format!("{name} is not one that this vramtrace knows: native stacks only")),
        _ => Lacking(format!("{name} is free-threaded: native stacks only")),
    };
    let torch = match *torch {
        [version, "hooked"] if !vramtrace::internal::pytorch::has_cache() => {
            Lacking(format!("{version}, with its cache turned off by PYTORCH_NO_CUDA_MEMORY_CACHING"))
        }
        [version, "hooked"] => Works(format!("{version}, with the hook that reports each tensor")),
        [version, "cpu"] => {
            Lacking(format!("{version} is not built for CUDA; `run --host` records its tensors"))
        }
        [version, _] => Lacking(format!("{version} does not report its tensors; try `run --serve`")),
        _ => Lacking("not installed for this Python".into()),
    };
    (python, Some(torch))
}
