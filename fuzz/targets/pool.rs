//! Bytes as a program of pool operations, which the property test's model and judge then check.

#![no_main]
// The judge and the pool have more to them than these programs use.
#![allow(dead_code, unused_imports)]

#[path = "../../crates/pool-tests/tests/pool/judge.rs"]
mod judge;
#[path = "../../crates/pool-tests/tests/pool/model.rs"]
mod model;
#[path = "../../src/pool/mod.rs"]
mod pool;

use judge::MIB;
use model::{STREAMS, Step};

fn let_others_run() {}

fn step([operation, stream, a, b]: [u8; 4]) -> Step {
    let (stream, a, b) = (usize::from(stream) % STREAMS, usize::from(a), usize::from(b));
    let least = 2u64 << (a % 25);
    match operation % 24 {
        0..8 => Step::Allocate { stream, bytes: least + least * b as u64 / 256 + a as u64 / 128 },
        8 | 9 => Step::Free { stream, block: a },
        10..13 => Step::FreeAtHome(a),
        13 => Step::FreeNow(a),
        14 => Step::FreeInterior(a, b << 12),
        15 => Step::Finish(stream),
        16 => Step::Destroy(stream),
        17 => Step::Abandon(stream),
        18 => Step::ResetContext,
        19 => Step::Trim(a as u64 / 4 * MIB, b % 2 == 0),
        20 => Step::ToggleCapture,
        21 => Step::AllowDependencies(a % 2 == 0),
        22 => Step::ResetPeak,
        _ => Step::Fail(a % 6, b % 2 == 0),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((device, steps)) = bytes.split_first() {
        let memory = [64 * MIB, 96 * MIB, 16 << 30][usize::from(device / 2 % 3)];
        model::run(
            memory,
            device % 2 == 0,
            steps.as_chunks().0.iter().take(200).copied().map(step).collect(),
        );
    }
});
