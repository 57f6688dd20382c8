//! Runs the kernels of `kernels/guard.cu` in one context, and collects what they find without waiting.

use std::collections::VecDeque;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use super::context::Event;
use super::types::StreamHandle;
use super::{Context, Driver, Queue, Status};

const PTX: &str = concat!(include_str!("../../kernels/guard.ptx"), "\0");
const THREADS_PER_BLOCK: u64 = 256;
const MAX_BLOCKS: u64 = 1024;
const SLOTS_PER_CHUNK: u64 = 4096;
/// What a slot holds until a kernel finds a bad byte.
const NOTHING_FOUND: u64 = u64::MAX;

/// The place for one check's result: a word on the device, and its copy in pinned memory.
#[derive(Clone, Copy)]
struct Slot {
    device: u64,
    host: u64,
}

/// Its resources are destroyed with its context. `Tag` is the caller's data for a check, returned with
/// its result.
pub struct Inspector<Tag> {
    driver: &'static Driver,
    context: Arc<Context>,
    fill: usize,
    check: usize,
    /// Our own stream, for checks that belong on none of the program's.
    pub side: StreamHandle,
    spare: Vec<Slot>,
    pending: VecDeque<(Event, Slot, Tag)>,
}

/// A point in a stream's work.
pub struct Fence(Event);

impl<Tag> Inspector<Tag> {
    pub fn new(driver: &'static Driver, context: &Arc<Context>) -> Result<Self, Status> {
        const NON_BLOCKING: u32 = 1;
        let (fill, check, side) = within(driver, context, || {
            let (mut module, mut side) = (0, StreamHandle::default());
            // SAFETY: the text is terminated, and the other pointers are places for the results.
            unsafe {
                driver.cuModuleLoadData(&mut module, PTX.as_ptr().cast()).result()?;
                driver.cuStreamCreate(&mut side, NON_BLOCKING).result()?;
            }
            let function = |name: &CStr| {
                let mut function = 0;
                // SAFETY: as above.
                unsafe { driver.cuModuleGetFunction(&mut function, module, name.as_ptr()) }
                    .result()
                    .map(|()| function)
            };
            Ok((function(c"vt_guard_fill")?, function(c"vt_guard_check")?, side))
        })?;
        let context = Arc::clone(context);
        let mut inspector =
            Self { driver, context, fill, check, side, spare: Vec::new(), pending: VecDeque::new() };
        inspector.add_slots()?;
        Ok(inspector)
    }

    pub fn poison(&self, queue: &Queue, range: Range<u64>) -> Result<(), Status> {
        within(self.driver, &self.context, || self.launch(self.fill, queue, &range, 0))
    }

    /// Queues a check for bytes that no longer hold the poison value. [`results`](Self::results) returns the
    /// result later.
    pub fn inspect(&mut self, queue: &Queue, range: Range<u64>, tag: Tag) -> Result<(), Status> {
        if self.spare.is_empty() {
            self.add_slots()?;
        }
        let slot = self.spare.pop().ok_or(Status::OUT_OF_MEMORY)?;
        let driver = self.driver;
        let done = within(driver, &self.context, || {
            // SAFETY: the slot is ours alone, and 8 bytes long on both sides.
            unsafe { driver.cuMemsetD8Async(slot.device, 0xff, 8, queue.handle) }.result()?;
            self.launch(self.check, queue, &range, slot.device)?;
            // SAFETY: as above.
            unsafe { driver.cuMemcpyDtoHAsync_v2(slot.host, slot.device, 8, queue.handle) }.result()?;
            queue.record()
        })?;
        self.pending.push_back((done, slot, tag));
        Ok(())
    }

    /// The checks that have found a bad byte since the last call, each with that byte's address. Unless
    /// `thorough`, it stops at the first check that has not run yet.
    pub fn results(&mut self, thorough: bool) -> Vec<(Tag, u64)> {
        let (driver, context) = (self.driver, Arc::clone(&self.context));
        let mut found = Vec::new();
        let _ = within(driver, &context, || {
            let mut index = 0;
            while let Some((done, ..)) = self.pending.get(index) {
                if !driver.event_is_complete(done.handle)? {
                    if !thorough {
                        break;
                    }
                    index += 1;
                } else if let Some((_, slot, tag)) = self.pending.remove(index) {
                    // SAFETY: the copy is done, and the pinned word lives as long as the context we are in.
                    let address = unsafe { (slot.host as *const u64).read_volatile() };
                    found.extend((address != NOTHING_FOUND).then_some((tag, address)));
                    self.spare.push(slot);
                }
            }
            Ok(())
        });
        found
    }

    /// Makes the host wait for our own stream.
    pub fn finish_side(&self) -> Result<(), Status> {
        // SAFETY: the stream lives as long as the context.
        within(self.driver, &self.context, || unsafe { self.driver.cuStreamSynchronize(self.side) }.result())
    }

    fn add_slots(&mut self) -> Result<(), Status> {
        let driver = self.driver;
        let (device, host) = within(driver, &self.context, || {
            let (device, mut host) = (driver.allocate(8 * SLOTS_PER_CHUNK)?, 0);
            // SAFETY: `host` is a place for the answer.
            let pinned = unsafe { driver.cuMemHostAlloc(&mut host, 8 * SLOTS_PER_CHUNK, 0) }.result();
            pinned.map(|()| (device, host)).inspect_err(|_| _ = driver.free(device))
        })?;
        self.spare.extend((0..SLOTS_PER_CHUNK).map(|n| Slot { device: device + 8 * n, host: host + 8 * n }));
        Ok(())
    }

    fn launch(&self, kernel: usize, queue: &Queue, range: &Range<u64>, slot: u64) -> Result<(), Status> {
        let values = [range.start, range.end - range.start, slot];
        let mut arguments =
            values.each_ref().map(|value| std::ptr::from_ref(value).cast_mut().cast::<c_void>());
        let blocks = values[1].div_ceil(8 * THREADS_PER_BLOCK).clamp(1, MAX_BLOCKS) as u32;
        let (threads, arguments) = (THREADS_PER_BLOCK as u32, arguments.as_mut_ptr());
        // SAFETY: both kernels take a start and a length, and the one that checks takes a slot after them.
        unsafe {
            self.driver.cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                queue.handle,
                arguments,
                null_mut(),
            )
        }
        .result()
    }
}

impl Fence {
    pub fn after(driver: &Driver, queue: &Queue) -> Result<Self, Status> {
        within(driver, &queue.context, || queue.record()).map(Self)
    }

    /// Makes later work on `queue` wait for this point.
    pub fn hold(&self, driver: &Driver, queue: &Queue) -> Result<(), Status> {
        within(driver, &queue.context, || driver.stream_wait(queue.handle, self.0.handle))
    }
}

fn within<T>(
    driver: &Driver,
    context: &Context,
    work: impl FnOnce() -> Result<T, Status>,
) -> Result<T, Status> {
    context.enter(|| driver.in_relaxed_capture_mode(work)).unwrap_or(Err(Status::INVALID_CONTEXT))
}
