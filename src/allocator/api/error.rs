//! What can go wrong in the library.

use std::path::PathBuf;
use std::{fmt, io};

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

use vramtrace_analysis::words::size;

/// The result of the library's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `Debug` prints the same words as `Display`, so `?` in `main` and `unwrap` read well.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The CUDA driver could not be loaded.
    #[error("{reason}")]
    #[non_exhaustive]
    NoDriver {
        /// What the dynamic loader said, and what to do.
        reason: String,
    },
    /// No device has this number.
    #[error("there is no cuda:{ordinal}: the driver sees {count} device(s)")]
    #[non_exhaustive]
    NoDevice {
        /// The device asked for.
        ordinal: usize,
        /// How many there are.
        count: usize,
    },
    /// The device has no room, even with the cache released. [`report`](crate::report()) says what held it.
    #[error("cuda:{ordinal} is out of memory: {} asked for", size(*.bytes))]
    #[non_exhaustive]
    OutOfMemory {
        /// The device.
        ordinal: usize,
        /// The request; `u64::MAX` if its size overflowed.
        bytes: u64,
    },
    /// Any other error of the driver's.
    #[error("the CUDA driver failed with {:?}", .0.0)]
    Driver(DriverError),
    /// The call needs a record of allocations, and there is none.
    #[error("vramtrace is not recording: VRAMTRACE_RECORD is off, or an earlier line of its output says why")]
    NotRecording,
    /// The call would pass whatever the program did, because none of its memory goes through vramtrace.
    #[error(
        "vramtrace sees none of this program's memory: add `vramtrace::install!();` to the binary or test, \
         use `vramtrace::Allocator`, or start it with `vramtrace run`"
    )]
    NotWatching,
    /// A scope that had to release all it allocated did not.
    #[error("scope {scope:?} did not release {} in {blocks} block(s)\n{details}", size(*.bytes))]
    #[non_exhaustive]
    Unreleased {
        /// The scope's path.
        scope: String,
        /// What is still live.
        bytes: u64,
        /// In how many blocks.
        blocks: u64,
        /// Their lines and owners, as text.
        details: String,
    },
    /// A capture could not be written.
    #[error("cannot write {path:?}: {cause}")]
    #[non_exhaustive]
    Write {
        /// The file asked for.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file that `VRAMTRACE_SUPPRESSIONS` names could not be used.
    #[error("{reason}")]
    #[non_exhaustive]
    Suppressions {
        /// The file, and what is wrong with it.
        reason: String,
    },
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

/// For `?` in a function that returns cudarc's error. Only the nearest code is kept.
impl From<Error> for DriverError {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Driver(error) => error.0,
            Error::OutOfMemory { .. } => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            Error::NoDevice { .. } => CUresult::CUDA_ERROR_INVALID_DEVICE,
            Error::NoDriver { .. } => CUresult::CUDA_ERROR_NO_DEVICE,
            _ => CUresult::CUDA_ERROR_UNKNOWN,
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
