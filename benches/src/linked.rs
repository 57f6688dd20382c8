//! The worker of `workers/worker.hpp` for a program that links vramtrace: one thread, one call site.
//!
//! Arguments: `driver` or `buffer`, then the plan.

mod lanes;

use std::ffi::c_char;
use std::time::Instant;
use std::{env, fs, io};

use lanes::{FRAMES, Lane, nested, new_stream};
use vramtrace::Allocator;

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let plan = fs::read(&arguments[2]).expect("the plan can be read");
    let plan: Vec<u64> = plan.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    let stream = new_stream();
    let allocator = Allocator::on(&stream).expect("the driver is there");
    nested(FRAMES, &mut || match arguments[1].as_str() {
        "buffer" => serve(&allocator, &allocator, &plan),
        _ => serve(&stream, &allocator, &plan),
    });
}

fn serve<L: Lane>(lane: &L, allocator: &Allocator, plan: &[u64]) {
    let mut slots: Vec<Option<L::Block>> = (0..plan[0]).map(|_| None).collect();
    let (setup, body) = plan[3..].split_at(plan[1] as usize);
    println!("0 {} 0 0", driver_memory_calls());
    for line in io::stdin().lines() {
        let passes: usize = line.ok().and_then(|line| line.parse().ok()).expect("a number of passes");
        let began = Instant::now();
        for _ in 0..passes.max(1) {
            perform(lane, &mut slots, if passes == 0 { setup } else { body });
        }
        let elapsed = began.elapsed().as_nanos();
        println!("{elapsed} {} {} 0", driver_memory_calls(), allocator.statistics().peak_reserved_bytes);
    }
}

#[inline(never)]
fn perform<L: Lane>(lane: &L, slots: &mut [Option<L::Block>], operations: &[u64]) {
    for &operation in operations {
        let slot = &mut slots[operation as usize & ((1 << 22) - 1)];
        match operation >> 30 {
            0 => lane.free(slot.take().expect("the slot is live")),
            bytes => *slot = Some(lane.allocate(bytes as usize)),
        }
    }
}

fn driver_memory_calls() -> u64 {
    // SAFETY: the name ends in a NUL.
    let count = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"vramtraceSimCalls".as_ptr()) };
    assert!(!count.is_null(), "the worker runs under `vramtrace sim`");
    // SAFETY: that is the simulator's signature for it.
    let count: extern "C" fn(*const c_char) -> u64 = unsafe { std::mem::transmute(count) };
    let names =
        ["Alloc", "Free", "AllocAsync", "FreeAsync", "Create", "Map", "SetAccess", "Unmap", "Release"];
    names.iter().map(|name| count(format!("cuMem{name}\0").as_ptr().cast())).sum()
}
