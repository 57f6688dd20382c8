//! cuRAND's host API. A generator's output buffer is checked as a write, but is left unchanged.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::{Raw, Touch};
use crate::{Out, Result, give, runtime};

const NOT_INITIALIZED: i32 = 101;
const LAUNCH_FAILURE: i32 = 201;

#[derive(Default)]
struct Generator {
    stream: AtomicUsize,
}

fn generate<T>(generator: &Generator, address: Raw, count: usize) -> Result {
    let footprint = [Touch { address, bytes: count.saturating_mul(size_of::<T>()), writes: true }];
    runtime::in_context(false)
        .and_then(|driver| {
            driver.routine(generator.stream.load(Relaxed), c"curandGenerate", &footprint, None, ())
        })
        .map_err(|_| LAUNCH_FAILURE)
}

macro_rules! generators {
    ($($name:ident: $element:ty),*) => {
        export! {$(
            fn $name(generator: &Generator, address: Raw, count: usize) {
                generate::<$element>(generator, address, count)
            }
        )*}
    };
}

generators! {
    curandGenerate: u32, curandGenerateUniform: f32, curandGenerateNormal: f32, curandGenerateLogNormal: f32,
    curandGenerateUniformDouble: f64, curandGenerateNormalDouble: f64, curandGenerateLogNormalDouble: f64
}

export! {
    fn curandCreateGenerator(out: Out<Box<Generator>>) { give(out, Box::default()) }
    fn curandDestroyGenerator(generator: Option<Box<Generator>>) {
        generator.map(drop).ok_or(NOT_INITIALIZED)
    }
    fn curandSetStream(generator: Option<&Generator>, stream: Raw) {
        generator.map(|generator| generator.stream.store(stream, Relaxed)).ok_or(NOT_INITIALIZED)
    }
    fn curandGetVersion(out: Out<i32>) { give(out, 10400) }
}

succeed! { curandSetPseudoRandomGeneratorSeed curandSetGeneratorOffset curandSetGeneratorOrdering }
