//! Which frames are the user's, and so where each origin's site is.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{BackwardSite, Site, StackFrame};
use crate::ledger::capture::{
    Call, Capture, ChainId, Frame, FrameId, Module, Origin, OriginId, Place, file_name,
};

/// Sites past this many in one list are added up as one, with no place.
const MAX_SITES: usize = 100;

/// How good a site a frame makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// Start-up code, the standard library, CUDA, and ourselves.
    Runtime,
    /// PyTorch itself.
    Framework,
    /// Any other installed package: the program itself, when it was installed.
    Package,
    User,
}

/// One call of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Spot {
    frame: FrameId,
    call: usize,
}

/// Equal for origins that have the same site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteKey {
    place: Option<Spot>,
    forward: Option<Spot>,
    operator: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }
}

pub struct Stacks<'a> {
    capture: &'a Capture,
    /// By chain: its best frame. Calls on one line share a spot.
    best: Vec<Option<(Standing, Spot)>>,
    /// By chain: the first that differs from it only in our own frames.
    alike: Vec<ChainId>,
}

impl<'a> Stacks<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let mut lines = FxHashMap::default();
        let frames: Vec<(Standing, Spot)> = (0..)
            .zip(&capture.frames)
            .map(|(id, frame)| {
                let calls = 0..frame.calls.len().max(1);
                let ranked = calls.rev().map(|call| (standing(capture, frame, frame.calls.get(call)), call));
                let (standing, call) = ranked.max_by_key(|&(standing, _)| standing).expect("at least one");
                let spot = Spot { frame: FrameId(id), call };
                match frame.calls.get(call).filter(|call| call.line.is_some()) {
                    Some(call) => {
                        (standing, *lines.entry((&call.file, call.line, &call.function)).or_insert(spot))
                    }
                    None => (standing, spot),
                }
            })
            .collect();
        let best = capture.chains.iter().map(|chain| {
            chain.frames.iter().rev().map(|id| frames[id.0 as usize]).max_by_key(|&(standing, _)| standing)
        });
        let ours: Vec<bool> = capture.frames.iter().map(|frame| is_our_own(capture, frame)).collect();
        let mut firsts = FxHashMap::default();
        let alike = (0..).zip(&capture.chains).map(|(id, chain)| {
            let own = chain.frames.iter().take_while(|id| ours[id.0 as usize]).count();
            *firsts.entry(&chain.frames[own..]).or_insert(ChainId(id))
        });
        Self { capture, best: best.collect(), alike: alike.collect() }
    }

    /// Equal for origins that are one to the program, as are the fast and slow ways through our allocator.
    pub fn as_the_program_sees(&self, id: OriginId) -> Origin {
        let origin = self.capture.origin(id);
        Origin { native: self.alike[origin.native.0 as usize], ..*origin }
    }

    pub fn key(&self, id: OriginId) -> SiteKey {
        let origin = self.capture.origin(id);
        let best = |chain: ChainId| self.best[chain.0 as usize];
        let backward = origin.backward.unwrap_or_default();
        // A Python line is more use than a native one, even the user's own.
        let python = [backward.forward, backward.caller, origin.python].into_iter().filter_map(best);
        // In PyTorch's backward, with nothing else known, the operator says more than its allocator's frames do.
        let native = best(origin.native)
            .filter(|&(standing, _)| origin.backward.is_none() || standing == Standing::User);
        let place = python.max_by_key(|&(standing, _)| standing).or(native);
        SiteKey {
            place: place.map(|(_, spot)| spot),
            forward: best(backward.forward).map(|(_, spot)| spot),
            operator: backward.operator.0,
        }
    }

    /// The call at an origin's site.
    pub fn call(&self, id: OriginId) -> Option<&'a Call> {
        self.call_at(self.key(id).place?)
    }

    fn call_at(&self, spot: Spot) -> Option<&'a Call> {
        self.capture.frame(spot.frame).calls.get(spot.call)
    }

    pub fn site(&self, id: OriginId, amount: Amount) -> Site {
        let key = self.key(id);
        let frame = key.place.map(|spot| {
            let frame = self.capture.frame(spot.frame);
            stack_frame(self.capture, frame, frame.calls.get(spot.call))
        });
        let backward = self.capture.origin(id).backward.map(|backward| {
            let forward = key.forward.and_then(|spot| self.call_at(spot));
            BackwardSite {
                operator: self.capture.owner(backward.operator).map(str::to_owned),
                file: forward.and_then(|call| call.file.clone()),
                line: forward.and_then(|call| call.line),
                source: forward.and_then(|call| call.source.clone()),
            }
        });
        let Amount { bytes, blocks } = amount;
        let site = Site { bytes, blocks, backward, stack: stack_of(self.capture, id), ..Site::default() };
        let Some(StackFrame { function, file, line, source, module, .. }) = frame else { return site };
        let function = match module.filter(|_| function.starts_with("0x")) {
            Some(module) => format!("{}+{function}", file_name(&module)),
            None => function,
        };
        Site { file, line, source, function: Some(function), ..site }
    }

    /// The sites of some origins, largest first.
    pub fn sites(&self, origins: impl IntoIterator<Item = (OriginId, Amount)>) -> Vec<Site> {
        let mut sites = FxHashMap::<SiteKey, (Amount, u64, OriginId)>::default();
        for (origin, amount) in origins {
            let (total, most, largest) =
                sites.entry(self.key(origin)).or_insert((Amount::default(), 0, origin));
            *total += amount;
            if amount.bytes > *most {
                (*most, *largest) = (amount.bytes, origin);
            }
        }
        let mut sites: Vec<_> = sites.into_values().collect();
        sites.sort_unstable_by_key(|&(total, _, origin)| (std::cmp::Reverse(total.bytes), origin));
        let mut rest = Amount::default();
        sites.drain(MAX_SITES.min(sites.len())..).for_each(|(total, ..)| rest += total);
        let rest =
            (rest.bytes > 0).then(|| Site { bytes: rest.bytes, blocks: rest.blocks, ..Site::default() });
        sites.into_iter().map(|(total, _, origin)| self.site(origin, total)).chain(rest).collect()
    }
}

/// An origin's whole stack, innermost first. In backward it goes on into the stack that called `backward()`.
pub fn stack_of(capture: &Capture, id: OriginId) -> Vec<StackFrame> {
    let origin = capture.origin(id);
    let python = match origin.backward {
        Some(backward) if origin.python == ChainId::NONE => backward.caller,
        _ => origin.python,
    };
    let mut stack = Vec::new();
    let native = capture.frames_of(origin.native).skip_while(|frame| is_our_own(capture, frame));
    for frame in native.chain(capture.frames_of(python)) {
        let calls = 0..frame.calls.len().max(1);
        stack.extend(calls.map(|call| stack_frame(capture, frame, frame.calls.get(call))));
    }
    stack
}

/// The hook and the recorder, which begin every stack.
fn is_our_own(capture: &Capture, frame: &Frame) -> bool {
    const NAMES: [&str; 4] = ["vramtrace::", "__rust_try", "catch_unwind", "AssertUnwindSafe"];
    module_of(capture, frame).is_some_and(|module| file_name(&module.path).starts_with("libvramtrace"))
        || frame.calls.last().is_some_and(|call| {
            standing(capture, frame, Some(call)) == Standing::Runtime
                && NAMES.iter().any(|name| call.function.contains(name))
        })
}

/// How many of a path's frames, outermost first, come before the runtime's calls that lead to our hook.
pub fn frames_before_the_hook(capture: &Capture, path: &[FrameId]) -> usize {
    let is_runtime = |frame: &Frame| {
        (0..frame.calls.len().max(1))
            .all(|at| standing(capture, frame, frame.calls.get(at)) == Standing::Runtime)
    };
    let is_hooked = path.last().is_some_and(|&id| is_our_own(capture, capture.frame(id)));
    let caller = path.iter().rposition(|&id| !is_runtime(capture.frame(id)));
    caller.filter(|_| is_hooked).map_or(path.len(), |at| at + 1)
}

fn stack_frame(capture: &Capture, frame: &Frame, call: Option<&Call>) -> StackFrame {
    let function = match (call, frame.place) {
        (Some(call), _) if !call.function.is_empty() => call.function.clone(),
        (_, Place::Native { offset, .. }) => format!("{offset:#x}"),
        _ => "?".into(),
    };
    StackFrame {
        function,
        file: call.and_then(|call| call.file.clone()),
        line: call.and_then(|call| call.line),
        source: call.and_then(|call| call.source.clone()),
        module: module_of(capture, frame).map(|module| module.path.clone()),
        user: standing(capture, frame, call) == Standing::User,
    }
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

fn standing(capture: &Capture, frame: &Frame, call: Option<&Call>) -> Standing {
    let file = call.and_then(|call| call.file.as_deref());
    match frame.place {
        Place::Python { .. } => python_standing(&with_slashes(file.unwrap_or_default())),
        _ => native_standing(module_of(capture, frame), call.map_or("", |call| &call.function), file),
    }
}

fn python_standing(file: &str) -> Standing {
    // PyTorch is also run from source trees and archives.
    const TORCH: [&str; 8] = [
        "/torch/nn/",
        "/torch/optim/",
        "/torch/autograd/",
        "/torch/_",
        "/torch/utils/",
        "/torch/cuda/",
        "/torch/distributed/",
        "/torch/functional.py",
    ];
    const STANDARD: [&str; 3] = ["/lib/python3", "/lib64/python3", "/Lib/"];
    const GENERATED: [&str; 3] = ["/torchinductor_", "<eval_with_key>", "/transformers_modules/"];
    match installed_path(file) {
        Some(path) if path.starts_with("torch/") => Standing::Framework,
        Some(path) if path.starts_with("vramtrace/") => Standing::Runtime,
        Some(_) => Standing::Package,
        None if file.starts_with("<frozen") || file.starts_with("<vramtrace") => Standing::Runtime,
        None if STANDARD.iter().any(|part| file.contains(part)) => Standing::Runtime,
        None if TORCH.iter().any(|part| file.contains(part)) => Standing::Framework,
        None if GENERATED.iter().any(|part| file.contains(part)) || is_inductor_module(file) => {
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
    const RUNTIME_MODULES: [&str; 9] = [
        "libvramtrace",
        "libcuda.",
        "libcudart.",
        "libc.",
        "libstdc++.",
        "libgcc_s.",
        "libpthread.",
        "ld-linux",
        "libpython",
    ];
    const RUNTIME_NAMES: &[&str] = &[
        "c10::",
        "at::detail::",
        "torch::unwind::",
        "torch::CapturedTraceback::",
        "vramtrace::",
        "cudarc::",
        "std::",
        "core::",
        "alloc::",
        "test::",
        "__rust",
        "__libc_",
        "__gnu_cxx::",
        "__cudart",
        "libcudart_static",
        "cudaMalloc",
        "cudaFree",
        "cudaHostAlloc",
        // The header's templates, whose names begin with their type.
        "cudaError cudaMalloc",
        "cudaError cudaHostAlloc",
        "cuMem",
    ];
    const RUNTIME_FILES: [&str; 6] =
        ["/rustc/", "/lib/rustlib/", "/usr/include/", "/include/c++/", "/cudarc-", "/vramtrace-"];
    // Whole crate names, since users call theirs `candle_mnist` or `burn_demo`.
    const PACKAGE_NAMES: &[&str] = &[
        "candle_core::",
        "candle_nn::",
        "candle_transformers::",
        "burn_core::",
        "burn_tensor::",
        "burn_autodiff::",
        "burn_cubecl::",
        "burn_fusion::",
        "cubecl",
        "at::",
        "torch::",
        "thrust::",
        "cub::",
        "rmm::",
    ];
    const PACKAGE_FILES: [&str; 6] = [
        "/registry/src/",
        "/git/checkouts/",
        "/cuda/include/",
        "/x86_64-linux/include/",
        "/sbsa-linux/include/",
        "site-packages/",
    ];
    const OUR_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");

    let function = function.trim_start_matches(['<', '&']);
    let named = |names: &[&str]| names.iter().any(|name| function.starts_with(name));
    let filed = |parts: &[&str]| file.is_some_and(|file| parts.iter().any(|part| file.contains(part)));
    let library = module.map_or("", |module| file_name(&module.path));
    let is_package = filed(&PACKAGE_FILES);
    if RUNTIME_MODULES.iter().any(|name| library.starts_with(name))
        || named(RUNTIME_NAMES)
        || function == "_start"
        || filed(&RUNTIME_FILES[..4])
        || is_package && filed(&RUNTIME_FILES[4..])
        || file.is_some_and(|file| file.starts_with(OUR_SOURCE) || file.contains("/vramtrace/src/allocator/"))
    {
        return Standing::Runtime;
    }
    let Some(module) = module else { return Standing::Framework };
    let is_installed = ["/usr/lib", "/lib", "/usr/local/cuda"].iter().any(|top| module.path.starts_with(top))
        || installed_path(&module.path).is_some()
        || super::libraries::is_library_module(library);
    if is_installed || is_package || named(PACKAGE_NAMES) {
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
        assert_eq!(python_standing(&format!("/scratch/cache/ab/{name}.py")), Standing::Package);
        assert_eq!(python_standing(&format!("/scratch/models/{name}.py")), Standing::User);
        assert_eq!(python_standing("/scratch/ab/cab.py"), Standing::User);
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
