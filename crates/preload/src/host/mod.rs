//! `--host`: records CPU tensors, and what the hooks in `libvramtrace_host.so` show of the heap.

mod gauges;
mod heap;
#[path = "../../../host/src/interface.rs"]
mod interface;
mod libraries;
mod mappings;
mod sampling;
pub mod tensors;

use std::sync::OnceLock;

use interface::{Attach, Hooks, Mode, Recorder, Span};
use libraries::Libraries;
use vramtrace::internal::loader;
use vramtrace::internal::options::Options;
use vramtrace::internal::record;
use vramtrace_capture::fact;

static HOOKS: OnceLock<&Hooks> = OnceLock::new();

/// Call once, as the library is loaded.
pub fn start() {
    let options = Options::get();
    if options.record && options.host {
        record::set_fact(fact::HOST_MEMORY, "recorded");
        tensors::start();
        let libraries = Libraries::loaded();
        if libraries.has_simulated_gpu() {
            record::set_simulated();
        }
        if let Err(problem) = attach(&libraries) {
            record::warn(&format!("{problem}, so of host memory only CPU tensors are recorded"));
        }
    }
}

fn attach(libraries: &Libraries) -> Result<(), &'static str> {
    // SAFETY: the symbol, if there is one, has this type in every version.
    let attach = unsafe { loader::function::<Attach>(libc::RTLD_DEFAULT, interface::ATTACH) }
        .ok_or("libvramtrace_host.so is not in LD_PRELOAD")?;
    let mut ours = [Span::default(); 8];
    ours.iter_mut().zip(libraries.ours()).for_each(|(place, span)| *place = span);
    let start = libraries.ours().map(|span| span.start).min().unwrap_or(0);
    let end = libraries.ours().map(|span| span.start + span.size).max().unwrap_or(0);
    let recorder = Box::leak(Box::new(Recorder {
        allocated: heap::allocated,
        freed: heap::freed,
        mapped: mappings::mapped,
        unmapped: mappings::unmapped,
        ours,
        around_ours: Span { start, size: end - start },
        loader: libraries.loader(),
    }));
    // SAFETY: the table is never freed.
    let hooks = unsafe { attach(interface::VERSION, recorder) }
        .ok_or("libvramtrace_host.so is from another version")?;
    let _ = HOOKS.set(hooks);
    if !(hooks.sees_malloc)() {
        return Err("the program has a malloc of its own");
    }
    let malloc = libraries.holding((hooks.real_malloc)());
    (hooks.set_malloc_code)(malloc.span);
    record::set_fact(
        "malloc",
        if malloc.span.start == libraries.c_library().start { "glibc" } else { &malloc.name },
    );
    gauges::start(hooks);
    heap::start(libraries.c_library(), libraries.unwinder());
    Ok(())
}

pub fn forked() {
    gauges::forked();
    heap::forked();
    mappings::forked();
}

/// What this thread allocates while it lives is not recorded. What it frees still is.
pub struct Unobserved(Option<Mode>);

/// For work of ours that other code does, such as the holder walk.
pub fn unobserved() -> Unobserved {
    Unobserved::in_mode(Mode::Unobserved)
}

impl Unobserved {
    fn in_mode(mode: Mode) -> Self {
        Self(HOOKS.get().map(|hooks| {
            let before = (hooks.set_mode)(mode);
            if before == Mode::Inside {
                (hooks.set_mode)(before);
            }
            before
        }))
    }
}

impl Drop for Unobserved {
    fn drop(&mut self) {
        if let (Some(before), Some(hooks)) = (self.0, HOOKS.get()) {
            (hooks.set_mode)(before);
        }
    }
}
