//! A scope that follows a future from thread to thread.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use super::backend::{self, Period};
use super::error::Result;
use super::owners::{self, Scopes};
use super::scope::check_released;
use vramtrace_capture::OwnerId;

/// Gives futures a [`scope`](crate::scope()), as `tracing`'s `Instrument` gives them a span.
pub trait InScope: Future + Sized {
    /// The same future, in a scope that owns what it allocates, on whichever threads it is polled.
    ///
    /// The scope is inside the one that is open when this is called. Other tasks that run meanwhile are not in
    /// it, nor are tasks that this one spawns, unless they get a scope too.
    ///
    /// ```no_run
    /// use vramtrace::InScope;
    ///
    /// let gpu = vramtrace::Allocator::new(0)?;
    /// let request = async move { gpu.alloc_zeros::<f32>(1024) }.in_scope("request");
    /// # Ok::<(), vramtrace::Error>(())
    /// ```
    fn in_scope(self, name: &str) -> Scoped<Self> {
        Scoped { future: self, scopes: Scopes::within_current(name) }
    }
}

impl<F: Future> InScope for F {}

pin_project_lite::pin_project! {
    /// A future [in a scope](InScope::in_scope).
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Scoped<F> {
        #[pin]
        future: F,
        scopes: Scopes,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = Entered::new(this.scopes);
        this.future.poll(context)
    }
}

impl<F: Future> Scoped<F> {
    /// Runs the future, which must release all it allocates, as for [`Scope::close`](crate::Scope::close).
    ///
    /// Only this future's allocations count, so other tasks in a scope of the same name do not fail it.
    pub async fn close(self) -> Result<F::Output> {
        let path = self.scopes.path().to_owned();
        let (mut future, mut polls) = (pin!(self), Vec::new());
        let output = poll_fn(|context| {
            let began = backend::now();
            let progress = future.as_mut().poll(context);
            polls.extend(Period::since(began));
            progress
        })
        .await;
        check_released(&path, &polls).map(|()| output)
    }
}

/// Puts the thread in a future's scopes until it is dropped, which a panic does too.
struct Entered<'a> {
    scopes: &'a mut Scopes,
    outer: OwnerId,
}

impl<'a> Entered<'a> {
    fn new(scopes: &'a mut Scopes) -> Self {
        let outer = backend::set_scope(owners::named(scopes.path()));
        scopes.swap();
        Self { scopes, outer }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.scopes.swap();
        backend::set_scope(self.outer);
    }
}
