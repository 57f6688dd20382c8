//! From a capture to findings. Pure: it reads no file and no clock.
