//! The LD_PRELOAD library: the driver hooks of `install!()`, the PyTorch hooks and the bridge to Python.
