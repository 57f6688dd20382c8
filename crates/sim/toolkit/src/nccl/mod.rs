//! NCCL, among the processes and threads of one machine. Collectives move and reduce real bytes.
//!
//! Sending never waits. A call returns once its rank has received what it needs, where NVIDIA's returns at
//! once.

mod collectives;
mod communicator;
mod links;
mod payload;
mod reduction;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};

use parking_lot::Mutex;

use crate::driver::{Raw, at};
use crate::{Out, Result, give, runtime, simulator};

const CUDA_ERROR: i32 = 1;
const SYSTEM_ERROR: i32 = 2;
const INVALID_ARGUMENT: i32 = 4;
const INVALID_USAGE: i32 = 5;
const REMOTE_ERROR: i32 = 6;
/// Of the header that this follows.
const VERSION: i32 = 22809;

/// Work in two halves. A group begins all of its work before it ends any, so one thread can drive many ranks.
trait Task {
    fn begin(&mut self) -> Result;
    fn end(&mut self) -> Result;
}

thread_local! {
    static GROUP_DEPTH: Cell<usize> = const { Cell::new(0) };
    static GROUP: RefCell<Vec<Box<dyn Task>>> = const { RefCell::new(Vec::new()) };
}

static LAST_ERROR: Mutex<&CStr> = Mutex::new(c"");

/// Keeps the cause for `ncclGetLastError`, whose callers never free it.
fn failure(code: i32, cause: impl Into<String>) -> i32 {
    let cause = CString::new(cause.into()).unwrap_or_default();
    *LAST_ERROR.lock() = Box::leak(cause.into_boxed_c_str());
    code
}

fn cuda_failure(code: i32) -> i32 {
    failure(CUDA_ERROR, format!("CUDA error {code}"))
}

fn submit(mut task: impl Task + 'static) -> Result {
    if GROUP_DEPTH.get() == 0 {
        return task.begin().and_then(|()| task.end());
    }
    GROUP.with_borrow_mut(|tasks| tasks.push(Box::new(task)));
    Ok(())
}

fn start_group() {
    GROUP_DEPTH.set(GROUP_DEPTH.get() + 1);
}

fn end_group() -> Result {
    let depth = GROUP_DEPTH
        .get()
        .checked_sub(1)
        .ok_or_else(|| failure(INVALID_USAGE, "no group has been started"))?;
    GROUP_DEPTH.set(depth);
    let mut tasks = if depth == 0 { GROUP.take() } else { Vec::new() };
    tasks.iter_mut().try_for_each(|task| task.begin())?;
    tasks.iter_mut().try_for_each(|task| task.end())
}

export! {
    fn ncclGetVersion(out: Out<i32>) { give(out, VERSION) }
    fn ncclGroupStart() {
        start_group();
        Ok(())
    }
    fn ncclGroupEnd() { end_group() }
    fn ncclMemAlloc(out: Out<Raw>, bytes: usize) {
        let mut address = 0;
        let driver = runtime::in_context(false).map_err(cuda_failure)?;
        driver.cuMemAlloc(at(&mut address), bytes).map_err(cuda_failure)?;
        give(out, address)
    }
    fn ncclMemFree(address: Raw) {
        runtime::in_context(false).and_then(|driver| driver.cuMemFree(address)).map_err(cuda_failure)
    }
    // Registering a buffer only makes transfers faster.
    fn ncclCommRegister(_communicator: Raw, buffer: Raw, _bytes: usize, out: Out<Raw>) { give(out, buffer) }
    fn ncclCommWindowRegister(_communicator: Raw, buffer: Raw, _bytes: usize, out: Out<Raw>) {
        give(out, buffer)
    }
}

succeed! { ncclCommDeregister ncclCommWindowDeregister ncclCommFinalize }

macro_rules! unsupported {
    ($($name:ident)*) => {
        export! {$(
            fn $name() {
                const MESSAGE: &str = concat!(stringify!($name), " is not simulated; use NCCL's plain collectives");
                simulator::limit(MESSAGE);
                Err(failure(INVALID_USAGE, MESSAGE))
            }
        )*}
    };
}

unsupported! {
    ncclCommGetUniqueId ncclCommGrow ncclCommMemStats ncclCommResume ncclCommSuspend ncclDevCommCreate
    ncclDevCommDestroy ncclGroupSimulateEnd ncclPutSignal ncclSignal ncclWaitSignal ncclWinGetUserPtr
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_communicator: Raw) -> *const c_char {
    LAST_ERROR.lock().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: i32) -> *const c_char {
    let text: &CStr = match status {
        0 => c"no error",
        CUDA_ERROR => c"a CUDA call failed",
        SYSTEM_ERROR => c"a system call failed",
        INVALID_ARGUMENT => c"invalid argument",
        INVALID_USAGE => c"invalid usage",
        REMOTE_ERROR => c"another rank has gone",
        _ => c"the simulated NCCL failed",
    };
    text.as_ptr()
}
