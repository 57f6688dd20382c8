//! A two-layer network that learns to tell three spirals apart, with the kernels of `kernels/train.cu`.
//!
//! Each example says what `Memory` and `Buffer` are: vramtrace's types or cudarc's. This code suits both.

use std::error::Error;
use std::f32::consts::TAU;
use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::{Buffer, Memory};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BATCH: u32 = 96;
const INPUTS: u32 = 2;
const HIDDEN: u32 = 32;
const CLASSES: u32 = 3;
const RATE: f32 = 0.5;

pub struct Arguments {
    pub leak: bool,
    pub steps: u32,
}

impl Arguments {
    pub fn parse() -> Result<Self> {
        let mut parsed = Self { leak: false, steps: 200 };
        let mut arguments = std::env::args().skip(1);
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--leak" => parsed.leak = true,
                "--steps" => {
                    parsed.steps =
                        arguments.next().and_then(|n| n.parse().ok()).ok_or("--steps needs a count")?;
                }
                _ => return Err("the options are --leak and --steps N".into()),
            }
        }
        Ok(parsed)
    }
}

macro_rules! launch {
    ($network:ident.$kernel:ident[$threads:expr]($($argument:expr),*)) => {{
        let config = LaunchConfig {
            grid_dim: (u32::div_ceil($threads, 128), 1, 1),
            block_dim: (128, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: each use passes the arguments that kernels/train.cu declares, in buffers of its sizes.
        unsafe { $network.stream.launch_builder(&$network.$kernel)$(.arg($argument))*.launch(config) }?;
    }};
}

struct Kernels {
    stream: Arc<CudaStream>,
    linear: CudaFunction,
    linear_backward: CudaFunction,
    linear_gradients: CudaFunction,
    relu: CudaFunction,
    relu_backward: CudaFunction,
    cross_entropy: CudaFunction,
    descend: CudaFunction,
}

impl Kernels {
    fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        let module = stream.context().load_module(Ptx::from_src(include_str!("../../kernels/train.ptx")))?;
        Ok(Self {
            stream: stream.clone(),
            linear: module.load_function("vt_linear")?,
            linear_backward: module.load_function("vt_linear_backward")?,
            linear_gradients: module.load_function("vt_linear_gradients")?,
            relu: module.load_function("vt_relu")?,
            relu_backward: module.load_function("vt_relu_backward")?,
            cross_entropy: module.load_function("vt_cross_entropy")?,
            descend: module.load_function("vt_descend")?,
        })
    }
}

struct Layer {
    inputs: u32,
    outputs: u32,
    weights: Buffer<f32>,
    bias: Buffer<f32>,
}

impl Layer {
    fn new(memory: &Memory, random: &mut Random, inputs: u32, outputs: u32) -> Result<Self> {
        let spread = (6.0 / inputs as f32).sqrt();
        let values: Vec<f32> = (0..inputs * outputs).map(|_| (2.0 * random.next() - 1.0) * spread).collect();
        let weights = memory.clone_htod(&values)?;
        let bias = memory.alloc_zeros(outputs as usize)?;
        Ok(Self { inputs, outputs, weights, bias })
    }

    fn forward(&self, kernels: &Kernels, memory: &Memory, x: &Buffer<f32>) -> Result<Buffer<f32>> {
        let Self { inputs, outputs, weights, bias } = self;
        let mut y = memory.alloc_zeros((BATCH * outputs) as usize)?;
        launch!(kernels.linear[BATCH * outputs](&mut y, x, weights, bias, &BATCH, inputs, outputs));
        Ok(y)
    }

    /// Takes a step down the gradient, and returns the gradient of its input.
    fn learn(
        &mut self,
        kernels: &Kernels,
        memory: &Memory,
        x: &Buffer<f32>,
        dy: &Buffer<f32>,
    ) -> Result<Buffer<f32>> {
        let Self { inputs, outputs, .. } = *self;
        let count = inputs * outputs;
        let mut dx = memory.alloc_zeros((BATCH * inputs) as usize)?;
        let mut dw: Buffer<f32> = memory.alloc_zeros(count as usize)?;
        let mut db: Buffer<f32> = memory.alloc_zeros(outputs as usize)?;
        launch!(kernels.linear_backward[BATCH * inputs](
            &mut dx,
            dy,
            &self.weights,
            &BATCH,
            &inputs,
            &outputs
        ));
        launch!(kernels.linear_gradients[count + outputs](
            &mut dw, &mut db, x, dy, &BATCH, &inputs, &outputs
        ));
        launch!(kernels.descend[count](&mut self.weights, &dw, &RATE, &count));
        launch!(kernels.descend[outputs](&mut self.bias, &db, &RATE, &outputs));
        Ok(dx)
    }
}

pub struct Network {
    kernels: Kernels,
    random: Random,
    first: Layer,
    second: Layer,
}

/// What a step leaves for the caller's metrics.
pub struct Outcome {
    pub loss: f32,
    pub activations: Buffer<f32>,
}

impl Network {
    pub fn new(stream: &Arc<CudaStream>, memory: &Memory) -> Result<Self> {
        let mut random = Random(1);
        let first = Layer::new(memory, &mut random, INPUTS, HIDDEN)?;
        let second = Layer::new(memory, &mut random, HIDDEN, CLASSES)?;
        Ok(Self { kernels: Kernels::load(stream)?, random, first, second })
    }

    /// Trains on a new batch.
    pub fn step(&mut self, memory: &Memory) -> Result<Outcome> {
        let kernels = &self.kernels;
        let (points, labels) = spirals(&mut self.random);
        let points = memory.clone_htod(&points)?;
        let labels = memory.clone_htod(&labels)?;

        let mut activations = self.first.forward(kernels, memory, &points)?;
        launch!(kernels.relu[BATCH * HIDDEN](&mut activations, &(BATCH * HIDDEN)));
        let logits = self.second.forward(kernels, memory, &activations)?;
        let mut losses: Buffer<f32> = memory.alloc_zeros(BATCH as usize)?;
        let mut dlogits = memory.alloc_zeros((BATCH * CLASSES) as usize)?;
        launch!(kernels.cross_entropy[BATCH](&mut losses, &mut dlogits, &logits, &labels, &BATCH, &CLASSES));

        let mut dhidden = self.second.learn(kernels, memory, &activations, &dlogits)?;
        launch!(kernels.relu_backward[BATCH * HIDDEN](&mut dhidden, &activations, &(BATCH * HIDDEN)));
        self.first.learn(kernels, memory, &points, &dhidden)?;

        let losses = kernels.stream.clone_dtoh(&losses)?;
        kernels.stream.synchronize()?;
        Ok(Outcome { loss: losses.iter().sum::<f32>() / BATCH as f32, activations })
    }
}

impl Outcome {
    pub fn print(&self, step: u32) {
        if step == 1 || step.is_multiple_of(40) {
            println!("step {step:3}  loss {:.4}", self.loss);
        }
    }
}

/// Points on three noisy arms, and the arm of each.
fn spirals(random: &mut Random) -> (Vec<f32>, Vec<u32>) {
    let labels: Vec<u32> = (0..BATCH).map(|row| row % CLASSES).collect();
    let point = |&arm: &u32| {
        let radius = 0.1 + 0.9 * random.next();
        let angle = TAU * arm as f32 / CLASSES as f32 + 3.0 * radius + 0.3 * random.next();
        [radius * angle.cos(), radius * angle.sin()]
    };
    (labels.iter().flat_map(point).collect(), labels)
}

/// The same numbers in every run.
struct Random(u64);

impl Random {
    /// From 0 up to 1.
    fn next(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }
}
