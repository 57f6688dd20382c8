//! C++'s `new` and `delete`, which allocators such as jemalloc and tcmalloc serve without calling malloc.
//!
//! In Python the C++ runtime is loaded later and privately, so there is no next `new`. The hooks then call
//! malloc themselves. They call the runtime's `new` only after a failure, for its handlers and exceptions.

use std::ffi::c_void;

use crate::interface::Mode;
use crate::next::{self, Next};
use crate::{malloc, observe, thread};

type Block = *mut c_void;

/// Every form takes one to three integers or pointers. Registers that a form does not use are passed on unread.
type New = unsafe extern "C-unwind" fn(usize, usize, usize) -> Block;
type Delete = unsafe extern "C" fn(Block, usize, usize);

#[inline(always)]
fn new(next: &Next<New>, [size, second, third]: [usize; 3], is_aligned: bool, caller: usize) -> Block {
    // SAFETY: the program's own call, passed on.
    let forward = |real: New| unsafe {
        // The real one may call malloc, and the block must count once.
        let mode = thread::current().mode.get();
        let inner = if mode == Mode::Observed { Mode::Unobserved } else { mode };
        observe::allocated(thread::in_mode(inner, || real(size, second, third)), size, caller)
    };
    if let Some(real) = next.get() {
        return forward(real);
    }
    let block = if is_aligned {
        malloc::memalign(second, size.max(1), caller)
    } else {
        malloc::malloc(size.max(1), caller)
    };
    if !block.is_null() {
        return block;
    }
    match [c"libstdc++.so.6", c"libc++.so.1"].iter().find_map(|runtime| next.in_library(runtime)) {
        Some(real) => forward(real),
        None => block,
    }
}

#[inline(always)]
unsafe fn delete(next: &Next<Delete>, block: Block, second: usize, third: usize, caller: usize) {
    // SAFETY: the program's own call, passed on.
    unsafe {
        let Some(real) = next.get() else { return malloc::free(block, caller) };
        observe::freeing(block, caller);
        real(block, second, third);
    }
}

macro_rules! operators {
    (new { $($new:ident: $new_name:literal $new_c_name:literal, aligned $is_aligned:literal;)+ }
     delete { $($delete:ident: $delete_name:literal $delete_c_name:literal;)+ }) => {
        next::declare! {
            $($new: $new_c_name, New;)+
            $($delete: $delete_c_name, Delete;)+
        }
        $(const _: () = {
            extern "C-unwind" fn hook(size: usize, second: usize, third: usize, caller: usize) -> Block {
                new(&$new, [size, second, third], $is_aligned, caller)
            }
            export_with_caller!($new_name, 3, hook);
        };)+
        $(const _: () = {
            unsafe extern "C" fn hook(block: Block, second: usize, third: usize, caller: usize) {
                // SAFETY: the program's own call.
                unsafe { delete(&$delete, block, second, third, caller) }
            }
            export_with_caller!($delete_name, 3, hook);
        };)+
    };
}

operators! {
    new {
        NEW: "_Znwm" c"_Znwm", aligned false;
        NEW_NOTHROW: "_ZnwmRKSt9nothrow_t" c"_ZnwmRKSt9nothrow_t", aligned false;
        NEW_ALIGNED: "_ZnwmSt11align_val_t" c"_ZnwmSt11align_val_t", aligned true;
        NEW_ALIGNED_NOTHROW: "_ZnwmSt11align_val_tRKSt9nothrow_t" c"_ZnwmSt11align_val_tRKSt9nothrow_t", aligned true;
        NEW_ARRAY: "_Znam" c"_Znam", aligned false;
        NEW_ARRAY_NOTHROW: "_ZnamRKSt9nothrow_t" c"_ZnamRKSt9nothrow_t", aligned false;
        NEW_ARRAY_ALIGNED: "_ZnamSt11align_val_t" c"_ZnamSt11align_val_t", aligned true;
        NEW_ARRAY_ALIGNED_NOTHROW: "_ZnamSt11align_val_tRKSt9nothrow_t" c"_ZnamSt11align_val_tRKSt9nothrow_t", aligned true;
    }
    delete {
        DELETE: "_ZdlPv" c"_ZdlPv";
        DELETE_SIZED: "_ZdlPvm" c"_ZdlPvm";
        DELETE_NOTHROW: "_ZdlPvRKSt9nothrow_t" c"_ZdlPvRKSt9nothrow_t";
        DELETE_ALIGNED: "_ZdlPvSt11align_val_t" c"_ZdlPvSt11align_val_t";
        DELETE_SIZED_ALIGNED: "_ZdlPvmSt11align_val_t" c"_ZdlPvmSt11align_val_t";
        DELETE_ALIGNED_NOTHROW: "_ZdlPvSt11align_val_tRKSt9nothrow_t" c"_ZdlPvSt11align_val_tRKSt9nothrow_t";
        DELETE_ARRAY: "_ZdaPv" c"_ZdaPv";
        DELETE_ARRAY_SIZED: "_ZdaPvm" c"_ZdaPvm";
        DELETE_ARRAY_NOTHROW: "_ZdaPvRKSt9nothrow_t" c"_ZdaPvRKSt9nothrow_t";
        DELETE_ARRAY_ALIGNED: "_ZdaPvSt11align_val_t" c"_ZdaPvSt11align_val_t";
        DELETE_ARRAY_SIZED_ALIGNED: "_ZdaPvmSt11align_val_t" c"_ZdaPvmSt11align_val_t";
        DELETE_ARRAY_ALIGNED_NOTHROW: "_ZdaPvSt11align_val_tRKSt9nothrow_t" c"_ZdaPvSt11align_val_tRKSt9nothrow_t";
    }
}
