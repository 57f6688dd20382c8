//! The same training in plain cudarc, with no trace of vramtrace. Run it under `vramtrace run`.
//!
//! With `--leak` it keeps each step's activations on the device, as a careless metrics history would.

mod network;

use cudarc::driver::{CudaContext, CudaSlice as Buffer, CudaStream};
use network::{Arguments, Network, Result};

type Memory = std::sync::Arc<CudaStream>;

fn main() -> Result<()> {
    let Arguments { leak, steps } = Arguments::parse()?;
    let stream = CudaContext::new(0)?.default_stream();
    let mut network = Network::new(&stream, &stream)?;
    let mut history = Vec::new();

    for step in 1..=steps {
        let outcome = network.step(&stream)?;
        outcome.print(step);
        if leak {
            history.push(stream.clone_dtod(&outcome.activations)?);
        }
    }
    Ok(())
}
