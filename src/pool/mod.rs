//! Size classes, heap and stream order. Safe Rust that knows no CUDA.
