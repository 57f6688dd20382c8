//! Trains a small network with vramtrace's buffers, and prints the report.
//!
//! With `--leak` it keeps each step's activations on the device, as a careless metrics history would.

mod network;

use network::{Arguments, Network, Result};
use vramtrace::{Allocator as Memory, Buffer};

fn main() -> Result<()> {
    let Arguments { leak, steps } = Arguments::parse()?;
    let gpu = Memory::new(0)?;
    let mut network = Network::new(gpu.stream(), &gpu.owned_by("parameters"))?;
    let mut history = Vec::new();
    let mut warm = gpu.statistics();

    for step in 1..=steps {
        let _training = vramtrace::scope("training");
        let outcome = network.step(&gpu)?;
        outcome.print(step);
        if leak {
            history.push(gpu.owned_by("metrics history").clone_dtod(&outcome.activations)?);
        }
        drop(outcome);
        vramtrace::step();
        if step == 1 {
            warm = gpu.statistics();
        }
    }

    let later = gpu.statistics().driver_allocations - warm.driver_allocations;
    println!("driver allocations: {} in the first step, {later} after it\n", warm.driver_allocations);
    println!("{}", vramtrace::report()?);
    Ok(())
}
