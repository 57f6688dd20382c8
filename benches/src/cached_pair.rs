//! A cached allocation and its free, with 1,000 blocks live: ours recording a stack 30 frames deep, and
//! PyTorch's recording nothing. `scripts/bench criterion` builds PyTorch's side and runs this.

mod lanes;

use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::mem::transmute;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use lanes::{FRAMES, Lane, nested, new_stream};
use vramtrace::Allocator;

const BYTES: usize = 4096;
const LIVE_BLOCKS: usize = 1000;

type Allocate = extern "C" fn(usize) -> *mut c_void;
type Free = extern "C" fn(*mut c_void);

/// PyTorch's allocator, through `workers/torch.cpp`.
struct Torch(Allocate, Free);

impl Torch {
    fn load(path: &CStr) -> Self {
        // SAFETY: the names end in NULs, and these are the signatures in `workers/torch.cpp`.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "cannot load {path:?}");
            Self(
                transmute::<*mut c_void, Allocate>(libc::dlsym(library, c"torch_allocate".as_ptr())),
                transmute::<*mut c_void, Free>(libc::dlsym(library, c"torch_free".as_ptr())),
            )
        }
    }
}

impl Lane for Torch {
    type Block = *mut c_void;

    fn allocate(&self, bytes: usize) -> *mut c_void {
        self.0(bytes)
    }

    fn free(&self, block: *mut c_void) {
        self.1(block)
    }
}

fn measure(group: &mut BenchmarkGroup<WallTime>, name: &str, lane: &impl Lane) {
    let live: Vec<_> = (0..LIVE_BLOCKS).map(|_| lane.allocate(BYTES)).collect();
    group.bench_function(name, |bencher| {
        nested(FRAMES, &mut || bencher.iter(|| lane.free(lane.allocate(black_box(BYTES)))));
    });
    live.into_iter().for_each(|block| lane.free(block));
}

fn main() {
    let Some(torch) = std::env::var("TORCH_WORKER").ok().and_then(|path| CString::new(path).ok()) else {
        return eprintln!("This benchmark needs PyTorch beside it: run `scripts/bench criterion`.");
    };
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("cached_pair");
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2)).nresamples(5000);
    let stream = new_stream();
    measure(&mut group, "install", &stream);
    measure(&mut group, "buffer", &Allocator::on(&stream).expect("the driver is there"));
    // PyTorch is measured last, because vramtrace behaves differently once PyTorch's libraries are loaded.
    measure(&mut group, "pytorch", &Torch::load(&torch));
    group.finish();
}
