vramtrace::install!();

fn main() -> candle_core::Result<()> {
    candle_training::train()
}
