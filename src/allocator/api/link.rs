//! How the copy of vramtrace that a program links reaches the copy in a preloaded shim.
//!
//! The two may come from different compilers, so they share one C function and no Rust type. A request is the
//! release, a function's name and its arguments, and data is MessagePack. A shim answers only its own release.

use std::ffi::c_void;
use std::sync::OnceLock;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use vramtrace_capture::{Capture, format};

use crate::allocator::engine::Engine;
use crate::cuda::loader;
use crate::stderr::say;

/// Raise the last number with any change to a linked function or to a type that one passes.
const RELEASE: &[u8] = concat!(env!("CARGO_PKG_VERSION"), " link 4\0").as_bytes();

pub type Reply = unsafe extern "C" fn(receiver: *mut c_void, bytes: *const u8, length: usize);
type Call = unsafe extern "C" fn(request: *const u8, length: usize, reply: Reply, receiver: *mut c_void);

/// Defines functions that run in the shim if there is one, and `answer`, with which the shim runs them.
macro_rules! linked {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $answer:ty $body:block)*) => {
        $(
            pub fn $name($($argument: $type),*) -> $answer {
                match link::shim() {
                    Some(shim) => shim.call(stringify!($name), &($($argument,)*)),
                    None => $body,
                }
            }
        )*

        fn answer(name: &str, arguments: &[u8]) -> Option<Vec<u8>> {
            match name {
                $(stringify!($name) => {
                    let ($($argument,)*) = rmp_serde::from_slice(arguments).ok()?;
                    rmp_serde::to_vec_named(&$name($($argument),*)).ok()
                })*
                _ => None,
            }
        }
    };
}
pub(super) use linked;

/// A capture that crosses the link in its file format. A second decoder would be a third of this crate's code.
pub(super) struct AsFile(pub Capture);

impl Serialize for AsFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&format::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for AsFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        format::decode(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shim(Call);

/// The shim, unless the driver's calls come to this copy: it is the shim, or the program has `install!()`.
#[inline]
pub(super) fn shim() -> Option<Shim> {
    static SHIM: OnceLock<Option<Shim>> = OnceLock::new();
    if Engine::has_hooks() {
        return None;
    }
    *SHIM.get_or_init(|| {
        // SAFETY: RTLD_DEFAULT is a handle, and the shim defines the name with the signature of `serve_link`.
        let shim = unsafe {
            let address = loader::symbol(libc::RTLD_DEFAULT, c"vramtrace_library_v1")?;
            Shim(std::mem::transmute::<usize, Call>(address))
        };
        // This copy's frames will be in the shim's stacks, where they must not be taken for the user's.
        shim.call::<()>("introduce", &(env!("CARGO_MANIFEST_DIR"),));
        Some(shim)
    })
}

impl Shim {
    /// A shim from another release does not reply, and the answer is then as with recording off.
    pub fn call<T: DeserializeOwned + Default>(self, name: &str, arguments: &impl Serialize) -> T {
        unsafe extern "C" fn receive(receiver: *mut c_void, bytes: *const u8, length: usize) {
            // SAFETY: `receiver` is the vector below, and the shim passes a live slice.
            unsafe {
                (*receiver.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(bytes, length))
            }
        }

        let mut request = [RELEASE, name.as_bytes(), &[0]].concat();
        let mut answer = Vec::<u8>::new();
        if rmp_serde::encode::write_named(&mut request, arguments).is_ok() {
            // SAFETY: both vectors outlive the call.
            unsafe { (self.0)(request.as_ptr(), request.len(), receive, (&raw mut answer).cast()) };
        }
        rmp_serde::from_slice(&answer).unwrap_or_else(|_| {
            static SAID: std::sync::Once = std::sync::Once::new();
            SAID.call_once(|| {
                say("this program's vramtrace crate and the vramtrace command are from different releases, so \
                     its scopes, steps and checks do not work; use one release of both");
            });
            T::default()
        })
    }
}

/// Exports the shim's end of the link.
#[doc(hidden)]
#[macro_export]
macro_rules! __serve_library {
    () => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn vramtrace_library_v1() {
            $crate::__jump!($crate::internal::exports::serve_link)
        }
    };
}

/// Answers a request by calling `reply` once, or not at all if it cannot.
///
/// # Safety
/// `request` points to `length` bytes, and `reply` may be called with `receiver`.
pub unsafe fn serve(
    request: *const u8,
    length: usize,
    reply: Reply,
    receiver: *mut c_void,
    answer: fn(&str, &[u8]) -> Option<Vec<u8>>,
) {
    // SAFETY: the caller vouches for the slice.
    let request = unsafe { std::slice::from_raw_parts(request, length) };
    let answer = std::panic::catch_unwind(|| {
        let request = request.strip_prefix(RELEASE)?;
        let (name, rest) = request.split_at(request.iter().position(|&byte| byte == 0)?);
        answer(std::str::from_utf8(name).ok()?, &rest[1..])
    });
    if let Ok(Some(answer)) = answer {
        // SAFETY: the caller vouches for both, and the slice is live.
        unsafe { reply(receiver, answer.as_ptr(), answer.len()) };
    }
}
