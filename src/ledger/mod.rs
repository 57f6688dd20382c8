//! Live blocks, owners, steps and history; the capture format.
