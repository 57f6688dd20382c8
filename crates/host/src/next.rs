//! The real functions that the hooks forward to.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::interface::Mode;
use crate::thread;

const NOT_LOOKED_UP: usize = 0;
const ABSENT: usize = 1;

/// The next definition of a function, whose pointer has type `F`.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicUsize,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// # Safety
    /// `F` is the type of a pointer to the function called `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(NOT_LOOKED_UP), signature: PhantomData }
    }

    /// `None` if no library defines it, or if it is the look-up itself that is calling.
    #[inline(always)]
    pub fn get(&self) -> Option<F> {
        let mut address = self.address.load(Relaxed);
        if address == NOT_LOOKED_UP {
            address = look_up(self.name, &self.address);
        }
        // SAFETY: `new` was promised that this is the function's type.
        (address > ABSENT).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The function in a library that is loaded, but out of `RTLD_NEXT`'s sight.
    pub fn in_library(&self, library: &CStr) -> Option<F> {
        // SAFETY: `RTLD_NOLOAD` runs no code, the library is left open, and `F` is the function's type.
        unsafe {
            let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let address =
                if library.is_null() { return None } else { libc::dlsym(library, self.name.as_ptr()) };
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

#[cold]
#[inline(never)]
fn look_up(name: &CStr, place: &AtomicUsize) -> usize {
    if thread::current().mode.get() == Mode::Starting {
        return ABSENT;
    }
    // SAFETY: the name is a C string. The program's next `dlerror` must not report our failure.
    let find = || unsafe {
        let address = libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) as usize;
        if address == 0 {
            libc::dlerror();
        }
        address.max(ABSENT)
    };
    let address = thread::in_mode(Mode::Starting, find);
    place.store(address, Relaxed);
    // Other libraries' constructors may run before ours, and their first `free` may be inside `dlerror`.
    malloc::look_up_all();
    address
}

/// Declares a `Next` for each function, and `look_up_all`.
macro_rules! declare {
    ($($item:ident: $name:literal, $signature:ty;)+) => {
        // SAFETY: the signatures are those of the C and C++ standards.
        $(pub static $item: $crate::next::Next<$signature> = unsafe { $crate::next::Next::new($name) };)+

        /// Looks all of them up now. A lazy look-up could happen inside `dlerror`, where `dlsym` must not be
        /// called.
        pub fn look_up_all() {
            $($item.get();)+
        }
    };
}
pub(crate) use declare;

/// The allocator that the process would have without us.
pub mod malloc {
    use std::ffi::{c_int, c_void};

    type Block = *mut c_void;

    declare! {
        MALLOC: c"malloc", unsafe extern "C" fn(usize) -> Block;
        FREE: c"free", unsafe extern "C" fn(Block);
        CALLOC: c"calloc", unsafe extern "C" fn(usize, usize) -> Block;
        REALLOC: c"realloc", unsafe extern "C" fn(Block, usize) -> Block;
        POSIX_MEMALIGN: c"posix_memalign", unsafe extern "C" fn(*mut Block, usize, usize) -> c_int;
        ALIGNED_ALLOC: c"aligned_alloc", unsafe extern "C" fn(usize, usize) -> Block;
        MEMALIGN: c"memalign", unsafe extern "C" fn(usize, usize) -> Block;
        VALLOC: c"valloc", unsafe extern "C" fn(usize) -> Block;
        USABLE_SIZE: c"malloc_usable_size", unsafe extern "C" fn(Block) -> usize;
    }

    pub fn usable_size(block: Block) -> usize {
        // SAFETY: callers pass null or a live block of the real allocator.
        USABLE_SIZE.get().map_or(0, |real| unsafe { real(block) })
    }
}
