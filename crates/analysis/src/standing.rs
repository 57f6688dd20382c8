//! Whose code a frame is: the user's, a library's, the runtime's or our own.

use std::borrow::Cow;

use super::libraries::frames;
use vramtrace_capture::{Call, Capture, Frame, FrameId, Module, Origin, Place, file_name};

/// How good a site a frame makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Start-up code, the standard library, CUDA, and ourselves.
    Runtime,
    /// PyTorch itself.
    Framework,
    /// Any other installed package: the program itself, when it was installed.
    Package,
    User,
}

/// The hook and the recorder, which begin every stack.
pub fn is_our_own(capture: &Capture, frame: &Frame) -> bool {
    const NAMES: [&str; 5] =
        ["vramtrace::", "vramtrace_burn::", "__rust_try", "catch_unwind", "AssertUnwindSafe"];
    module_of(capture, frame).is_some_and(|module| file_name(&module.path).starts_with("libvramtrace"))
        || frame.calls.last().is_some_and(|call| {
            NAMES.iter().any(|name| call.function.contains(name))
                || call.file.as_deref().is_some_and(|file| is_our_source(capture, file))
        }) && is_runtime(capture, frame)
}

/// False if the user's code was inlined into it.
fn is_runtime(capture: &Capture, frame: &Frame) -> bool {
    standing(capture, frame, frame.calls.last()) == Standing::Runtime
        && frame.calls.iter().all(|call| standing(capture, frame, Some(call)) != Standing::User)
}

/// With only line tables, a function's name lacks its crate, and its file is all there is to go by.
fn is_our_source(capture: &Capture, file: &str) -> bool {
    let is_fetched = ["/registry/src/", "/git/checkouts/"].iter().any(|folder| file.contains(folder));
    // Captures before format 3 do not name the folder.
    let this_checkout = env!("CARGO_MANIFEST_DIR").trim_end_matches("/crates/analysis");
    file.strip_prefix(capture.process.crate_folder.as_deref().unwrap_or(this_checkout))
        .is_some_and(|rest| rest.starts_with("/src/") || rest.starts_with("/crates/burn/"))
        || file.contains("/vramtrace/src/allocator/")
        || is_fetched && file.contains("/vramtrace-")
}

/// How many of a path's frames, outermost first, come before the runtime's calls that lead to our hook.
pub fn frames_before_the_hook(capture: &Capture, path: &[FrameId]) -> usize {
    let is_hooked = path.last().is_some_and(|&id| is_our_own(capture, capture.frame(id)));
    let caller = path.iter().rposition(|&id| !is_runtime(capture, capture.frame(id)));
    caller.filter(|_| is_hooked).map_or(path.len(), |at| at + 1)
}

/// Whether a PyTorch module was running.
pub fn is_in_model(capture: &Capture, origin: &Origin) -> bool {
    capture.frames_of(origin.python).flat_map(|frame| &frame.calls).any(|call| call.function == "_call_impl")
}

pub fn module_of<'a>(capture: &'a Capture, frame: &Frame) -> Option<&'a Module> {
    match frame.place {
        Place::Native { module, .. } => capture.modules.get(module.0 as usize),
        _ => None,
    }
}

/// A snapshot may have been taken on Windows.
pub fn with_slashes(path: &str) -> Cow<'_, str> {
    if path.contains('\\') { path.replace('\\', "/").into() } else { path.into() }
}

/// A Python file's path below `site-packages`, if it is installed.
pub fn installed_path(file: &str) -> Option<&str> {
    ["site-packages/", "dist-packages/"].iter().find_map(|folder| Some(file.rsplit_once(folder)?.1))
}

pub fn standing(capture: &Capture, frame: &Frame, call: Option<&Call>) -> Standing {
    let file = call.and_then(|call| call.file.as_deref());
    match frame.place {
        Place::Python { .. } => {
            python_standing(&with_slashes(file.unwrap_or_default()), &capture.process.user_packages)
        }
        _ if file.is_some_and(|file| is_our_source(capture, file)) => Standing::Runtime,
        _ => native_standing(module_of(capture, frame), call.map_or("", |call| &call.function), file),
    }
}

/// Whether a Python file is the user's own.
pub fn is_users_file(file: &str, user_packages: &[String]) -> bool {
    python_standing(file, user_packages) == Standing::User
}

/// The top-level package or module of an installed Python file.
pub fn installed_package(file: &str) -> Option<&str> {
    installed_path(file)?.split(['/', '.']).next()
}

fn python_standing(file: &str, user_packages: &[String]) -> Standing {
    match installed_path(file) {
        Some(_) if user_packages.iter().any(|own| Some(own.as_str()) == installed_package(file)) => {
            Standing::User
        }
        Some(path) if path.starts_with("torch/") => Standing::Framework,
        Some(path) if path.starts_with("vramtrace/") => Standing::Runtime,
        Some(_) => Standing::Package,
        None if file.starts_with("<frozen") => Standing::Runtime,
        None if frames::STANDARD.iter().any(|part| file.contains(part)) => Standing::Runtime,
        None if frames::TORCH.iter().any(|part| file.contains(part)) => Standing::Framework,
        None if frames::GENERATED.iter().any(|part| file.contains(part)) || is_inductor_module(file) => {
            Standing::Package
        }
        // Besides `python -c`, this is the name of code that libraries make with `exec`.
        None if file == "<string>" => Standing::Package,
        None => Standing::User,
    }
}

/// `torch.compile` names its files by a hash, as `ab/cab….py`, in whichever folder it is told to use.
fn is_inductor_module(file: &str) -> bool {
    let mut parts = file.strip_suffix(".py").unwrap_or_default().rsplit('/');
    let (Some(name), Some(folder)) = (parts.next(), parts.next()) else { return false };
    let is_hash = name.len() == 52 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7'));
    is_hash && name.starts_with('c') && folder == &name[1..3]
}

fn native_standing(module: Option<&Module>, function: &str, file: Option<&str>) -> Standing {
    let function = function.trim_start_matches(['<', '&']);
    // `<T as core::convert::Into<U>>::into` is for any type, so it is the code of the trait's crate.
    let for_any_type = function.split_once(" as ").filter(|(own, _)| own.chars().all(char::is_alphanumeric));
    let function = for_any_type.filter(|_| file.is_none()).map_or(function, |(_, of_trait)| of_trait);
    let named = |names: &[&str]| names.iter().any(|name| function.starts_with(name));
    let filed = |parts: &[&str]| file.is_some_and(|file| parts.iter().any(|part| file.contains(part)));
    let library = module.map_or("", |module| file_name(&module.path));
    let is_package = filed(frames::PACKAGE_FILES);
    if frames::RUNTIME_MODULES.iter().any(|name| library.starts_with(name))
        || named(frames::RUNTIME_NAMES)
        || function == "_start"
        || filed(frames::RUNTIME_FILES)
        || is_package && filed(&["/cudarc-"])
    {
        return Standing::Runtime;
    }
    let Some(module) = module else { return Standing::Framework };
    let is_installed = ["/usr/lib", "/lib", "/usr/local/cuda"].iter().any(|top| module.path.starts_with(top))
        || installed_path(&module.path).is_some()
        || super::libraries::is_library_module(library);
    if is_installed
        || is_package
        || named(frames::PACKAGE_NAMES)
        || file.is_none() && named(frames::BINDING_NAMES)
    {
        Standing::Framework
    } else if file.is_some() || module.is_executable && !library.starts_with("python") {
        Standing::User
    } else {
        Standing::Package
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiled_code_is_not_the_users_wherever_it_is_cached() {
        let name = format!("cab{}", "x2".repeat(25).split_at(49).0);
        assert_eq!(python_standing(&format!("/scratch/cache/ab/{name}.py"), &[]), Standing::Package);
        assert_eq!(python_standing(&format!("/scratch/models/{name}.py"), &[]), Standing::User);
        assert_eq!(python_standing("/scratch/ab/cab.py", &[]), Standing::User);
    }

    #[test]
    fn our_frames_are_known_by_their_file_when_their_names_are_bare() {
        let mut capture = Capture::new(Default::default());
        capture.process.crate_folder = Some("/home/u/vendor/tracer".into());
        let is_ours = |file: &str| {
            let call = Call { function: "serve".into(), file: Some(file.into()), ..Call::default() };
            is_our_own(&capture, &Frame { place: Place::Named, calls: vec![call] })
        };
        assert!(is_ours("/home/u/.cargo/git/checkouts/vramtrace-1a2b/3c4d/src/intercept/hooks/mod.rs"));
        assert!(is_ours("/home/u/vendor/tracer/src/intercept/hooks/mod.rs"));
        assert!(is_ours("/home/u/vendor/tracer/crates/burn/src/allocator.rs"));
        assert!(!is_ours("/home/u/vendor/tracer/examples/train.rs"));
        assert!(!is_ours("/home/u/vendor/tracer-demo/src/main.rs"));
        assert!(!is_ours("/home/u/vramtrace-demo/src/main.rs"));
    }

    #[test]
    fn a_static_cuda_runtime_is_not_the_users() {
        let program = Module { path: "/job/train".into(), is_executable: true, ..Module::default() };
        for name in ["cudaFree", "cudaHostAlloc", "cudaError cudaMalloc<float>(float**, unsigned long)"] {
            assert_eq!(native_standing(Some(&program), name, None), Standing::Runtime);
        }
        assert_eq!(native_standing(Some(&program), "train", None), Standing::User);
    }
}
