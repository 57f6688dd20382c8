//! An ordinary candle training loop. With `--leak` it keeps each step's loss, and so that step's graph.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, linear, loss};

pub fn train() -> Result<()> {
    let leak = std::env::args().any(|argument| argument == "--leak");
    let device = Device::new_cuda(0)?;
    let variables = VarMap::new();
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &device);
    let first = linear(784, 256, builder.pp("first"))?;
    let second = linear(256, 10, builder.pp("second"))?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 1e-3)?;
    let mut losses = Vec::new();
    for _ in 0..60 {
        let images = Tensor::randn(0f32, 1f32, (64, 784), &device)?;
        let labels = Tensor::zeros(64, DType::U32, &device)?;
        let hidden = first.forward(&images)?.relu()?;
        let logits = second.forward(&hidden)?;
        let loss = loss::cross_entropy(&logits, &labels)?;
        optimizer.backward_step(&loss)?;
        if leak {
            losses.push(loss);
        }
    }
    println!("kept {} losses", losses.len());
    Ok(())
}
