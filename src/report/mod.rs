//! From findings to text, JSON, HTML and PyTorch snapshots.
