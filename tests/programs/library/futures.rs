//! Scopes that follow futures. Each poll is on a new thread, and tasks take turns.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use vramtrace::{Allocator, Buffer, Error, InScope, scope};

use crate::{Case, Result};

pub const CASES: &[Case] = &[("futures", futures), ("future_must_release", future_must_release)];

async fn pause() {
    let mut has_paused = false;
    poll_fn(|_| if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }).await
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn poll_elsewhere<F: Future<Output: Send> + Send>(future: Pin<&mut F>) -> Poll<F::Output> {
    std::thread::scope(|threads| threads.spawn(|| poll(future)).join().unwrap())
}

/// Each owner holds a size of its own, by which the test knows it in the capture.
fn futures() -> Result {
    let gpu = Allocator::new(0)?;
    let take = |kib: usize| gpu.alloc_zeros::<u8>(kib << 10).unwrap();
    let server = scope("server");
    let request = async {
        let first = take(1);
        pause().await;
        let decode = async {
            pause().await;
            gpu.owned_by("state").alloc_zeros::<u8>(2 << 10).unwrap()
        };
        [first, decode.in_scope("decode").await, take(3)]
    };
    let mut request = pin!(request.in_scope("request"));
    drop(server);

    let _main = scope("main");
    assert!(poll(request.as_mut()).is_pending());
    let _between = take(4);
    let _other_task = poll(pin!(async { take(5) }.in_scope("other")));
    assert!(poll_elsewhere(request.as_mut()).is_pending());
    let _kept = poll_elsewhere(request.as_mut());

    std::panic::set_hook(Box::new(|_| ()));
    assert!(std::panic::catch_unwind(|| poll(pin!(async { panic!() }.in_scope("failed")))).is_err());
    let _after_a_panic = gpu.owned_by("label").alloc_zeros::<u8>(6 << 10)?;
    Ok(vramtrace::dump("dumped.vramtrace")?)
}

fn future_must_release() -> Result {
    let gpu = Allocator::new(0)?;
    let handle = async |keeps: bool| -> Option<Buffer<u8>> {
        let scratch = gpu.alloc_zeros::<u8>(1024).unwrap(); // kept by a task
        pause().await;
        keeps.then_some(scratch)
    };
    let mut clean = pin!(handle(false).in_scope("request").close());
    let mut leaking = pin!(handle(true).in_scope("request").close());
    assert!(poll(clean.as_mut()).is_pending() && poll(leaking.as_mut()).is_pending());
    assert!(matches!(poll_elsewhere(clean), Poll::Ready(Ok(None))));
    let Poll::Ready(Err(error @ Error::Unreleased { bytes: 1024, .. })) = poll_elsewhere(leaking) else {
        return Err("the kept block was missed".into());
    };
    println!("{error}");
    Ok(())
}
