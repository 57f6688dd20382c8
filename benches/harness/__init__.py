"""Runs vramtrace beside RMM, CUB and PyTorch's allocator. See docs/performance.md."""
