//! Green contexts: streams of their own inside a primary context, which owns their memory.

use crate::abi::*;
use crate::context::{self, Context};
use crate::gpu::{self, Gpu};
use crate::work::order::Blocking;
use crate::work::stream;
use crate::{device, handles};

const MULTIPROCESSORS: u32 = 1;
const DEFAULT_STREAM: u32 = 1;

/// A `CUgreenCtx` is not a `CUcontext`, so this mark makes its handle differ from its context's.
const HANDLE_MARK: usize = 1;

fn from_handle(handle: usize) -> Result<&'static Context> {
    context::named_or_current(handle ^ HANDLE_MARK)
        .ok()
        .filter(|context| context.is_green())
        .ok_or(INVALID_CONTEXT)
}

/// The `CUgreenCtx` of a context, or 0.
pub fn handle_of(context: &Context) -> usize {
    if context.is_green() { context.handle() ^ HANDLE_MARK } else { 0 }
}

impl Gpu {
    /// Whether waiting for the context `whole` covers the work of the context `part`.
    pub fn is_within(&self, part: u64, whole: u64) -> bool {
        part == whole || self.contexts.get(&part).is_some_and(|state| state.owner == whole)
    }

    /// Destroys a green context. Its work stays pending, since the header does not say that destroying it
    /// waits.
    pub fn dissolve_green(&mut self, context: &Context) {
        let (id, owner) = (context.id(), context.owner().id());
        let streams = self.timelines.iter().filter(|(_, timeline)| timeline.context == id);
        for stream in streams.map(|(stream, _)| *stream).collect::<Vec<_>>() {
            self.timelines
                .entry(stream)
                .and_modify(|timeline| (timeline.context, timeline.blocking) = (owner, Blocking::No));
            self.close_timeline(stream);
        }
        handles::detach(id);
        context::deactivate(self, context);
    }
}

entry_points! {
    // Resources are not divided, so only their type is filled in, and a descriptor holds nothing.
    fn cuDeviceGetDevResource @12040 (device: i32, out: Out<u32>, kind: u32) {
        device::index(device)?;
        require(kind == MULTIPROCESSORS, NOT_SUPPORTED)?;
        out.set(kind)
    }
    fn cuDevResourceGenerateDesc @12040 (out: Out<u64>, resources: In<u32>, count: u32) {
        require(count > 0 && resources.get()? == MULTIPROCESSORS, INVALID_VALUE)?;
        out.set(handles::next_id())
    }
    fn cuGreenCtxCreate @12040 (out: Out<usize>, resources: u64, device: i32, flags: u32) {
        out.check().and(require(resources != 0 && flags <= DEFAULT_STREAM, INVALID_VALUE))?;
        let mut gpu = gpu::lock();
        let primary = context::retain_primary(&mut gpu, device)?;
        out.set(handle_of(context::activate_spare(&mut gpu, primary.device(), Some(primary))?))
    }
    fn cuGreenCtxDestroy @12040 (green: usize) {
        let context = from_handle(green)?;
        gpu::lock().dissolve_green(context);
        context::release_primary(context.device() as i32)
    }
    fn cuCtxFromGreenCtx @12040 (out: Out<usize>, green: usize) { out.set(from_handle(green)?.handle()) }
    fn cuGreenCtxStreamCreate @12050 (out: Out<usize>, green: usize, flags: u32, priority: i32) {
        require(flags == stream::NON_BLOCKING, INVALID_VALUE)?;
        stream::create_in(from_handle(green)?, out, flags, priority)
    }
    fn cuStreamGetGreenCtx @12040 (handle: usize, out: Out<usize>) {
        out.set(handle_of(stream::resolve(handle)?.context))
    }
}
