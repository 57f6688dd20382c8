//! Error codes, and the pointer arguments of entry points.

use std::ffi::{CStr, c_char};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub i32);

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        $(#[allow(dead_code)] pub const $name: Error = Error($code);)*

        /// The name and description of a code, each ending in NUL.
        pub fn describe(code: i32) -> Option<(&'static str, &'static str)> {
            match code {
                0 => Some(("CUDA_SUCCESS\0", "no error\0")),
                $($code => Some((concat!("CUDA_ERROR_", stringify!($name), "\0"), concat!($text, "\0"))),)*
                _ => None,
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, "invalid argument";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "initialization error";
    DEINITIALIZED = 4, "driver shutting down";
    NO_DEVICE = 100, "no CUDA-capable device is detected";
    INVALID_DEVICE = 101, "invalid device ordinal";
    INVALID_CONTEXT = 201, "invalid device context";
    MAP_FAILED = 205, "mapping of buffer object failed";
    PEER_ACCESS_UNSUPPORTED = 217, "peer access is not supported between these two devices";
    FILE_NOT_FOUND = 301, "file not found";
    OPERATING_SYSTEM = 304, "OS call failed or operation not supported on this OS";
    INVALID_HANDLE = 400, "invalid resource handle";
    ILLEGAL_STATE = 401, "the operation cannot be performed in the present state";
    NOT_FOUND = 500, "named symbol not found";
    NOT_READY = 600, "device not ready";
    ILLEGAL_ADDRESS = 700, "an illegal memory access was encountered";
    PEER_ACCESS_ALREADY_ENABLED = 704, "peer access is already enabled";
    PEER_ACCESS_NOT_ENABLED = 705, "peer access has not been enabled";
    CONTEXT_IS_DESTROYED = 709, "context is destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "part or all of the requested memory range is already mapped";
    HOST_MEMORY_NOT_REGISTERED = 713, "pointer does not correspond to a registered memory region";
    LAUNCH_FAILED = 719, "unspecified launch failure";
    NOT_PERMITTED = 800, "operation not permitted";
    NOT_SUPPORTED = 801, "operation not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, "operation not permitted when stream is capturing";
    STREAM_CAPTURE_INVALIDATED = 901, "operation failed due to a previous error during capture";
    STREAM_CAPTURE_MERGE = 902, "operation would result in a merge of separate capture sequences";
    STREAM_CAPTURE_UNMATCHED = 903, "capture was not ended in the same stream as it began";
    STREAM_CAPTURE_UNJOINED = 904, "capturing stream has unjoined work";
    STREAM_CAPTURE_ISOLATION = 905, "dependency created on uncaptured work in another stream";
    STREAM_CAPTURE_IMPLICIT = 906, "operation would make the legacy stream depend on a capturing blocking stream";
    CAPTURED_EVENT = 907, "operation not permitted on an event last recorded in a capturing stream";
    STREAM_CAPTURE_WRONG_THREAD = 908, "attempt to terminate a thread-local capture sequence from another thread";
    STREAM_DETACHED = 917, "the stream's green context has been destroyed";
    UNKNOWN = 999, "unknown error";
}

pub fn require(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// An out pointer. Only a C caller can make one, and that caller guarantees that it is valid.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// Fails if the pointer is null. An entry point calls this before it creates anything.
    pub fn check(&self) -> Result {
        require(!self.0.is_null(), INVALID_VALUE)
    }

    #[inline]
    pub fn set(&self, value: T) -> Result {
        self.set_at(0, value)
    }

    /// For an array that the caller says is longer than `index`.
    #[inline]
    pub fn set_at(&self, index: usize, value: T) -> Result {
        self.check()?;
        // SAFETY: not null, and the caller passed room for it.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    pub fn set_if_wanted(&self, value: T) {
        let _ = self.set(value);
    }

    pub fn get(&self) -> Result<T> {
        In(self.0).get()
    }

    /// For `void *` results, whose type another argument gives.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl Out<u8> {
    pub fn set_text(&self, text: &str, room: i32) -> Result {
        require(room > 0, INVALID_VALUE)?;
        let bytes = text.bytes().take(room as usize - 1).chain([0]);
        bytes.enumerate().try_for_each(|(index, byte)| self.set_at(index, byte))
    }
}

/// A pointer to an input. Only a C caller can make one, and that caller guarantees that it is valid.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn get(&self) -> Result<T> {
        self.at(0)
    }

    /// For an array that the caller says is longer than `index`.
    pub fn at(&self, index: usize) -> Result<T> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: not null, and the caller passed that many.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn all(&self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.at(index)).collect()
    }

    pub fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }
}

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl In<c_char> {
    pub fn text(&self) -> Result<&str> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the caller passed a C string that outlives the call.
        unsafe { CStr::from_ptr(self.0) }.to_str().map_err(|_| INVALID_VALUE)
    }
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub kind: i32,
    pub id: i32,
}

impl Location {
    pub const DEVICE: i32 = 1;
}

/// `CUmemAccessDesc`. Flags are 0 for none, 1 for reading and 3 for writing too.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AccessDescription {
    pub location: Location,
    pub flags: u32,
}
