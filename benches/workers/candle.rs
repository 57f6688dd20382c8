//! Trains the tests' candle transformer for as many steps as each line of input says.

#[allow(dead_code)]
#[path = "../../tests/candle/src/model.rs"]
mod model;

use std::time::Instant;

use candle_core::{DType, Device, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, loss};

/// The model asks which mistake to make.
pub fn mode() -> String {
    "healthy".into()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, variables) = (Device::new_cuda(0)?, VarMap::new());
    let mut gpt = model::Gpt::new(VarBuilder::from_varmap(&variables, DType::F32, &device))?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 1e-3)?;
    println!("0 0 0 0");
    for line in std::io::stdin().lines() {
        let (steps, began) = (line?.parse::<u32>()?, Instant::now());
        for _ in 0..steps {
            let tokens = Tensor::from_vec(vec![1u32; 16 * 32], (16, 32), &device)?;
            let logits = gpt.forward(&tokens, false)?.flatten_to(1)?;
            optimizer.backward_step(&loss::cross_entropy(&logits, &tokens.flatten_all()?)?)?;
        }
        println!("{} 0 0 0", began.elapsed().as_nanos());
    }
    Ok(())
}
