//! `vramtrace top`

mod screen;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use clap::ValueHint;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use vramtrace_report::text::Style;

use crate::failure::{Failure, Result, cause};
use crate::terminal;
use screen::Screen;
use watch::{Request, Target, View, Watcher};

const AFTER_HELP: &str = "\
Keys: up and down choose a finding, Tab the next process, s the order, m turns between now and the last step,
h asks for holders, q quits.

Examples:
  vramtrace top                  Your traced processes on this machine
  vramtrace top 4242             That process, or the traced ones that it started
  vramtrace top /scratch/job     The captures in a folder, from any machine";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A process id, a capture file, or a folder of captures
    #[arg(value_name = "PID|CAPTURE", value_hint = ValueHint::AnyPath)]
    target: Option<PathBuf>,
    /// Time between updates
    #[arg(short = 'n', long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
    interval: Duration,
}

fn parse_interval(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected from 0.05 to 3600 seconds")
}

pub fn main(args: &Args) -> Result<u8> {
    let mut watcher = Watcher::new(Target::named(args.target.as_deref()))?;
    let view = watcher.look()?;
    if !terminal::can_redraw(&io::stdout()) {
        return Err(Failure::new("top needs a terminal; `vramtrace report` works on a running job too"));
    }
    let (requests, inbox) = mpsc::channel();
    let (outbox, views) = mpsc::channel();
    let interval = args.interval;
    // A large capture takes a while to read, and keys must not wait for that.
    thread::spawn(move || watcher.serve(interval, &inbox, &outbox));

    let screen = Screen::new(view, Style::for_stdout().colour);
    let outcome =
        ratatui::try_init().and_then(|mut terminal| interact(&mut terminal, screen, &requests, &views));
    let _ = ratatui::try_restore();
    outcome
        .map(|()| 0)
        .map_err(|error| Failure::new(format_args!("cannot use the terminal: {}", cause(&error))))
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    requests: &Sender<Request>,
    views: &Receiver<Result<View>>,
) -> io::Result<()> {
    // Dying of a signal would leave the terminal in raw mode. After SIGHUP there is no terminal to restore.
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_stopped))?;
        signal_hook::flag::register(signal, Arc::clone(&is_stopped))?;
    }
    let mut has_changed = true;
    while !is_stopped.load(Ordering::Relaxed) {
        if let Some(view) = views.try_iter().last() {
            screen.update(view);
            has_changed = true;
        }
        if has_changed {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        has_changed = event::poll(Duration::from_millis(100))?;
        match has_changed.then(event::read).transpose()? {
            Some(Event::Key(key))
                if key.kind == KeyEventKind::Press && !press(key, &mut screen, requests) =>
            {
                break;
            }
            // A window that shrank and grew back has lost text although its size is unchanged, so redraw all
            // of it.
            Some(Event::Resize(..)) => terminal.clear()?,
            _ => {}
        }
    }
    Ok(())
}

/// Handles a key. Returns false to quit.
fn press(key: KeyEvent, screen: &mut Screen, requests: &Sender<Request>) -> bool {
    let request = |request| drop(requests.send(request));
    match key.code {
        KeyCode::Char('q') | KeyCode::Esc => return false,
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
        KeyCode::Up | KeyCode::Char('k') => screen.move_by(-1),
        KeyCode::Down | KeyCode::Char('j') => screen.move_by(1),
        KeyCode::PageUp => screen.move_by(-10),
        KeyCode::PageDown => screen.move_by(10),
        KeyCode::Char('s') => screen.next_order(),
        KeyCode::Char('m') => screen.other_moment(),
        KeyCode::Tab | KeyCode::Right => request(Request::Turn(1)),
        KeyCode::BackTab | KeyCode::Left => request(Request::Turn(-1)),
        KeyCode::Char('h') => {
            screen.say("asking for holders");
            request(Request::Holders);
        }
        _ => {}
    }
    true
}
