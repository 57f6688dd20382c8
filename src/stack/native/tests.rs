//! The unwinder against `backtrace`, and the symbols of what it finds.

use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::loaded::LoadedObject;
use crate::stack::test_support::{Frames, TestStore, build_library};
use crate::stack::{ChainId, MAX_FRAMES, Tracer, code_unloaded, symbols};

#[derive(Default)]
struct Probe {
    tracer: Tracer,
    store: TestStore,
    /// What the tracer said, and what `backtrace` said.
    seen: Vec<(ChainId, Frames)>,
}

impl Probe {
    #[inline(never)]
    fn look(&mut self) {
        let chain = self.tracer.trace(&self.store).native;
        let mut addresses = Vec::new();
        backtrace::trace(|frame| {
            addresses.push((frame.ip() as usize, frame.symbol_address() as usize));
            true
        });
        let callers =
            addresses.iter().skip_while(|frame| frame.1 != Self::look as *const () as usize).skip(1);
        let located = callers.filter_map(|&(address, _)| {
            let object = LoadedObject::by_iteration(address)?;
            Some((object.describe(), (address - object.bias) as u64))
        });
        self.seen.push((chain, located.collect()));
    }

    /// Each chain is the oracle's frames under a few of the tracer's own. `slack` allows for an interrupted
    /// frame, which we store one byte further on.
    fn assert_matches_oracle(&self, slack: u64) {
        assert!(!self.seen.is_empty());
        for (index, (chain, expected)) in self.seen.iter().enumerate() {
            let found = self.store.frames(*chain);
            assert!(!expected.is_empty() && found.len() > expected.len(), "look {index}: {found:#x?}");
            let (own, callers) = found.split_at(found.len() - expected.len());
            assert!(own.iter().all(|frame| frame.0.is_executable), "look {index}: {own:#x?}");
            for (found, expected) in callers.iter().zip(expected) {
                assert!(
                    found.0 == expected.0 && found.1.abs_diff(expected.1) <= slack,
                    "look {index}: {found:x?}"
                );
            }
        }
    }

    fn last_frame_in(&self, library: &Path) -> Option<(crate::stack::Module, u64)> {
        let frames = self.store.frames(self.seen.last()?.0);
        frames.into_iter().find(|frame| Path::new(&frame.0.path) == library)
    }
}

/// Each of the low `depth` bits of `route` picks one of two calls, whose frames are the same size.
#[inline(never)]
fn descend(route: u64, depth: u32, visit: &mut dyn FnMut()) {
    if depth == 0 {
        visit();
    } else if route & 1 == 0 {
        descend(route >> 1, depth - 1, visit);
        black_box(0u8);
    } else {
        descend(black_box(route >> 1), depth - 1, visit);
        black_box(1u32);
    }
    black_box(depth);
}

struct Library(*mut c_void);

impl Library {
    fn open(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: the library is our own and has no constructors.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null());
        Self(handle)
    }

    fn call(&self, name: &CStr, probe: &mut Probe, argument: usize) {
        type Function = unsafe extern "C" fn(extern "C" fn(&mut Probe), &mut Probe, usize);
        extern "C" fn back(probe: &mut Probe) {
            probe.look();
        }
        // SAFETY: every function of the library has this signature.
        unsafe {
            let function: Option<Function> = std::mem::transmute(libc::dlsym(self.0, name.as_ptr()));
            function.unwrap()(back, probe, argument);
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: nothing of the library is in use.
        unsafe { libc::dlclose(self.0) };
    }
}

#[test]
fn stacks_of_one_depth_are_told_apart_in_any_order() {
    let mut probe = Probe::default();
    let mut random = 1u64;
    for round in 0..400 {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        descend(if round < 96 { round % 32 } else { random >> 40 }, 5, &mut || probe.look());
    }
    probe.assert_matches_oracle(0);
    let distinct: std::collections::HashSet<_> = probe.seen.iter().map(|seen| seen.0).collect();
    assert_eq!(distinct.len(), 32);
}

#[test]
fn hard_frames_match_the_oracle() {
    let folder = tempfile::tempdir().unwrap();
    for (name, flag) in [("omitted.so", "-fomit-frame-pointer"), ("kept.so", "-fno-omit-frame-pointer")] {
        let library = Library::open(&build_library(folder.path(), name, &[flag]));
        let mut probe = Probe::default();
        for size in [16, 4096, 16, 160, 4096, 16] {
            library.call(c"with_alloca", &mut probe, size);
            library.call(c"realigned", &mut probe, size);
            library.call(c"huge_frame", &mut probe, size);
            library.call(c"same_depth_twice", &mut probe, 5);
            library.call(c"in_coroutine", &mut probe, 256 << 10);
            #[cfg(target_arch = "x86_64")]
            library.call(c"based_on_rbx", &mut probe, size);
        }
        probe.assert_matches_oracle(0);

        let mut probe = Probe::default();
        for own_stack in [0, 0, 256 << 10, 256 << 10, 0] {
            library.call(c"in_signal_handler", &mut probe, own_stack);
        }
        probe.assert_matches_oracle(1);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn code_with_no_unwind_tables_is_followed_only_within_the_stack() {
    let folder = tempfile::tempdir().unwrap();
    let path = build_library(folder.path(), "frames.so", &[]);
    let (library, mut probe) = (Library::open(&path), Probe::default());
    let outermost = |probe: &Probe| probe.store.frames(probe.seen.last().unwrap().0).pop().unwrap();
    for wild in [0, 8, 1 << 46, usize::MAX - 7, usize::MAX - 16, &raw const *Box::new(0) as usize] {
        library.call(c"with_wild_frame_pointer", &mut probe, wild);
        assert_eq!(Path::new(&outermost(&probe).0.path), path);
    }
    probe.look();
    let thread_start = outermost(&probe);
    library.call(c"with_only_frame_pointer", &mut probe, 0);
    assert_eq!(outermost(&probe), thread_start);
}

#[test]
fn deep_recursion_keeps_the_innermost_frames() {
    let mut probe = Probe::default();
    for depth in [2000, 3, 2000] {
        descend(0, black_box(depth), &mut || probe.look());
    }
    let [deep, shallow, again] = [0, 1, 2].map(|index| probe.seen[index].0);
    assert_eq!([deep, shallow, again].map(|chain| probe.store.is_cut(chain)), [true, false, true]);
    assert_eq!(probe.store.frames(deep).len(), MAX_FRAMES);
}

#[test]
fn a_tracer_passes_between_threads() {
    let mut probe = Probe::default();
    for stack_size in [8 << 20, 256 << 10, 8 << 20, 1 << 20] {
        probe.tracer.change_thread();
        let run = move || {
            (0..6).for_each(|route| descend(route % 2, 3, &mut || probe.look()));
            probe
        };
        probe = std::thread::Builder::new().stack_size(stack_size).spawn(run).unwrap().join().unwrap();
    }
    probe.assert_matches_oracle(0);
}

#[test]
fn answers_stay_right_when_the_caches_overflow() {
    /// Cheap enough for many thousands of chains: the id is a hash of the frames.
    struct Hashing;
    impl crate::stack::StackStore for Hashing {
        fn module(&self, _: &crate::stack::Module) -> crate::stack::ModuleId {
            crate::stack::ModuleId(0)
        }
        fn chain(&self, frames: &[crate::stack::RawFrame<'_>], _: bool) -> ChainId {
            use std::hash::BuildHasher;
            let offset = |frame: &crate::stack::RawFrame| match *frame {
                crate::stack::RawFrame::Native { offset, .. } => offset,
                crate::stack::RawFrame::Python { .. } => 0,
            };
            ChainId(rustc_hash::FxBuildHasher.hash_one(Vec::from_iter(frames.iter().map(offset))) as u32)
        }
    }
    const ROUTES: usize = 9000;
    let (mut tracer, mut chains) = (Tracer::default(), Vec::new());
    for round in 0..black_box(2 * ROUTES) {
        descend((round % ROUTES) as u64, 14, &mut || chains.push(tracer.trace(&Hashing).native));
    }
    assert_eq!(chains[..ROUTES], chains[ROUTES..]);
    chains.sort();
    chains.dedup();
    assert!(chains.len() > ROUTES - 100, "only {} distinct chains", chains.len());
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_known_stack_is_recognised_without_a_walk() {
    let (mut reader, store) = (super::NativeReader::default(), TestStore::default());
    let mut walks = 0;
    for round in 0..black_box(640u64) {
        descend(round * (round / 64 * 2 + 1), 6, &mut || {
            reader.addresses.list.clear();
            reader.chain(&store);
            walks += usize::from(!reader.addresses.list.is_empty());
        });
    }
    assert_eq!((walks, store.calls.get()), (64, 64));
}

#[test]
fn a_library_loaded_in_anothers_place_gets_its_own_name() {
    let folder = tempfile::tempdir().unwrap();
    let first = build_library(folder.path(), "first.so", &[]);
    let second = folder.path().join("other.so");
    std::fs::copy(&first, &second).unwrap();
    let mut probe = Probe::default();
    for path in black_box(vec![&first, &second, &first]) {
        Library::open(path).call(c"with_alloca", &mut probe, 16);
        code_unloaded();
        assert!(probe.last_frame_in(path).is_some());
    }
}

#[test]
fn symbols_give_inlined_calls_follow_debug_links_and_refuse_another_build() {
    let folder = tempfile::tempdir().unwrap();
    let path = build_library(folder.path(), "frames.so", &[]);
    let mut probe = Probe::default();
    Library::open(&path).call(c"with_inlined_call", &mut probe, 0);
    let (module, offset) = probe.last_frame_in(&path).unwrap();
    assert!(!module.is_executable && module.build_id.len() >= 16);

    let source = include_str!("../../../tests/programs/stack/frames.c");
    let line_of = |mark| source.lines().position(|line| line.ends_with(mark)).map(|index| index as u32 + 1);
    let with_lines = [
        ("inner".to_owned(), line_of("the inlined call")),
        ("with_inlined_call".to_owned(), line_of("the outer call")),
    ];
    let calls = || {
        let found = symbols::resolve(&module, &[offset]).remove(0);
        assert!(
            found.iter().filter_map(|call| call.file.as_ref()).all(|file| file.ends_with("stack/frames.c"))
        );
        found.into_iter().map(|call| (call.function, call.line)).collect::<Vec<_>>()
    };
    assert_eq!(calls(), with_lines);

    let objcopy = |args: &[&str]| {
        assert!(Command::new("objcopy").args(args).current_dir(&folder).status().unwrap().success())
    };
    for form in ["zlib-gnu", "zlib-gabi"] {
        objcopy(&[&format!("--compress-debug-sections={form}"), "frames.so"]);
        assert_eq!(calls(), with_lines, "{form}");
    }
    objcopy(&["--only-keep-debug", "frames.so", "frames.debug"]);
    objcopy(&["--strip-debug", "--add-gnu-debuglink=frames.debug", "frames.so"]);
    assert_eq!(calls(), with_lines);
    std::fs::remove_file(folder.path().join("frames.debug")).unwrap();
    assert_eq!(calls(), [("with_inlined_call".to_owned(), None)]);

    build_library(folder.path(), "frames.so", &["-O0"]);
    assert_eq!(calls(), []);
    std::fs::remove_file(&path).unwrap();
    assert_eq!(calls(), []);
}
