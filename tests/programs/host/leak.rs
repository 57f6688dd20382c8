//! Keeps 4,000 bytes of every request.

use std::hint::black_box;

fn main() {
    for request in 0..2000 {
        let words: Vec<String> = (0..50).map(|word| format!("{request} {word}")).collect();
        black_box(&words);
        black_box(Vec::leak(vec![1u8; 4000])); // kept
    }
}
