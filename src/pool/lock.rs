//! A spin lock that takes one atomic swap to lock, and a plain store to unlock.
//!
//! A parking lock needs a second atomic operation to learn which thread to wake, and that would be a large
//! part of a cached allocation's time. Here, waiting threads poll instead.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicBool, pause};

#[derive(Default)]
#[repr(C)]
pub struct SpinLock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is at most one guard at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub struct SpinGuard<'a, T> {
    lock: &'a SpinLock<T>,
    /// Makes the guard `Sync` only if `T` is.
    value: PhantomData<&'a mut T>,
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        if self.held.swap(true, Acquire) {
            self.wait_and_take();
        }
        SpinGuard { lock: self, value: PhantomData }
    }

    #[cold]
    fn wait_and_take(&self) {
        wait_until(|| !self.held.load(Relaxed) && !self.held.swap(true, Acquire));
    }
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    let mut round = 0;
    while !done() {
        pause(round);
        round = round.saturating_add(1);
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.held.store(false, Release);
    }
}
