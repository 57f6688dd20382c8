//! The entry points for contexts: making them, each thread's stack of them, and peer access between them.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    Context, activate_spare, current, end, from_handle, named_or_current, primary, release_primary,
    retain_primary,
};
use crate::abi::*;
use crate::config::{MAX_DEVICES, config};
use crate::work::order;
use crate::{device, gpu, thread};

fn push(context: &'static Context) -> Result {
    thread::with(|thread| {
        thread
            .beneath
            .get(thread.depth.get())
            .ok_or(OUT_OF_MEMORY)?
            .set(thread.current.replace(Some(context)));
        thread.depth.set(thread.depth.get() + 1);
        Ok(())
    })
}

fn pop() -> Option<&'static Context> {
    thread::with(|thread| {
        thread.depth.set(thread.depth.get().saturating_sub(1));
        thread.current.replace(thread.beneath[thread.depth.get()].take())
    })
}

fn create(out: Out<usize>, flags: u32, device: i32) -> Result {
    out.check()?;
    let device = device::index(device)?;
    let context = activate_spare(&mut gpu::lock(), device, None)?;
    context.flags.store(flags, Relaxed);
    push(context)?;
    out.set(context.handle())
}

fn destroy(handle: usize) -> Result {
    let context = from_handle(handle)?;
    require(context.index() >= MAX_DEVICES && context.id() != 0 && !context.is_green(), INVALID_CONTEXT)?;
    if current().is_ok_and(|current| current.handle() == handle) {
        pop();
    }
    end(&mut gpu::lock(), context);
    Ok(())
}

fn reset_primary(device: i32) -> Result {
    primary(device).map(|context| end(&mut gpu::lock(), context))
}

fn set_primary_flags(device: i32, flags: u32) -> Result {
    primary(device).map(|context| context.flags.store(flags, Relaxed))
}

fn synchronize(context: &'static Context) -> Result {
    let id = context.healthy()?.id();
    let mut gpu = gpu::lock();
    gpu.forbid_while_context_captures(id)?;
    order::finish_context(&mut gpu, id);
    gpu.memory.shrink_pools();
    Ok(())
}

fn set_peer_access(peer: usize, enable: bool) -> Result {
    let (context, peer) = (current()?.owner(), from_handle(peer)?.active()?.owner());
    require(context.device() != peer.device(), INVALID_DEVICE)?;
    require(config().peers, PEER_ACCESS_UNSUPPORTED)?;
    let mut gpu = gpu::lock();
    let peers = &mut gpu.contexts.get_mut(&context.id()).ok_or(CONTEXT_IS_DESTROYED)?.peers;
    match (enable, peers.contains(&peer.id())) {
        (true, true) => return Err(PEER_ACCESS_ALREADY_ENABLED),
        (false, false) => return Err(PEER_ACCESS_NOT_ENABLED),
        (true, false) => peers.push(peer.id()),
        (false, true) => peers.retain(|id| *id != peer.id()),
    }
    Ok(())
}

entry_points! {
    fn cuDevicePrimaryCtxRetain @7000 (out: Out<usize>, device: i32) {
        out.check()?;
        out.set(retain_primary(&mut gpu::lock(), device)?.handle())
    }
    fn cuDevicePrimaryCtxRelease @7000 (device: i32) { release_primary(device) }
    fn cuDevicePrimaryCtxRelease_v2 @11000 (device: i32) { release_primary(device) }
    fn cuDevicePrimaryCtxReset @7000 (device: i32) { reset_primary(device) }
    fn cuDevicePrimaryCtxReset_v2 @11000 (device: i32) { reset_primary(device) }
    fn cuDevicePrimaryCtxSetFlags @7000 (device: i32, flags: u32) { set_primary_flags(device, flags) }
    fn cuDevicePrimaryCtxSetFlags_v2 @11000 (device: i32, flags: u32) { set_primary_flags(device, flags) }
    #[Hot]
    fn cuDevicePrimaryCtxGetState @7000 (device: i32, flags: Out<u32>, active: Out<i32>) {
        let context = primary(device)?;
        flags.set(context.flags.load(Relaxed))?;
        active.set((context.id() != 0).into())
    }

    fn cuCtxCreate_v2 @3020 (out: Out<usize>, flags: u32, device: i32) { create(out, flags, device) }
    fn cuCtxCreate_v3 @11040 (out: Out<usize>, _affinity: usize, _count: i32, flags: u32, device: i32) {
        create(out, flags, device)
    }
    fn cuCtxCreate_v4 @12050 (out: Out<usize>, _options: usize, flags: u32, device: i32) {
        create(out, flags, device)
    }
    fn cuCtxDestroy @2000 (context: usize) { destroy(context) }
    fn cuCtxDestroy_v2 @4000 (context: usize) { destroy(context) }

    #[Hot]
    fn cuCtxGetCurrent @4000 (out: Out<usize>) {
        out.set(thread::with(|thread| thread.current.get()).map_or(0, Context::handle))
    }
    #[Hot]
    fn cuCtxSetCurrent @4000 (handle: usize) {
        if handle == 0 {
            pop();
            return Ok(());
        }
        from_handle(handle).map(|context| thread::with(|thread| thread.current.set(Some(context))))
    }
    #[Hot]
    fn cuCtxPushCurrent_v2 @4000 (handle: usize) { push(from_handle(handle)?) }
    #[Hot]
    fn cuCtxPopCurrent_v2 @4000 (out: Out<usize>) {
        pop().map(|context| out.set_if_wanted(context.handle())).ok_or(INVALID_CONTEXT)
    }
    #[Hot]
    fn cuCtxGetId @12000 (handle: usize, out: Out<u64>) { out.set(named_or_current(handle)?.id()) }
    #[Hot]
    fn cuCtxGetDevice @2000 (out: Out<i32>) { out.set(current()?.device() as i32) }
    #[Hot]
    fn cuCtxGetDevice_v2 @13000 (out: Out<i32>, handle: usize) {
        out.set(named_or_current(handle)?.device() as i32)
    }
    fn cuCtxGetFlags @7000 (out: Out<u32>) { out.set(current()?.flags.load(Relaxed)) }
    fn cuCtxSetFlags @12010 (flags: u32) { current().map(|context| context.flags.store(flags, Relaxed)) }
    fn cuCtxGetApiVersion @3020 (handle: usize, out: Out<u32>) { named_or_current(handle).and(out.set(3020)) }
    fn cuCtxGetLimit @3010 (out: Out<usize>, limit: u32) {
        // Stack, printf buffer and malloc heap.
        out.set([1024, 1 << 20, 8 << 20].get(limit as usize).copied().unwrap_or(0))
    }
    fn cuCtxSetLimit @3010 (_limit: u32, _value: usize) { current().map(drop) }
    fn cuCtxGetCacheConfig @3020 (out: Out<u32>) { out.set(0) }
    fn cuCtxSetCacheConfig @3020 (_preference: u32) { current().map(drop) }
    fn cuCtxGetStreamPriorityRange @5050 (least: Out<i32>, greatest: Out<i32>) {
        least.set_if_wanted(0);
        greatest.set_if_wanted(crate::work::stream::GREATEST_PRIORITY);
        Ok(())
    }

    fn cuCtxSynchronize @2000 () { synchronize(current()?) }
    fn cuCtxSynchronize_v2 @13000 (handle: usize) { synchronize(named_or_current(handle)?) }
    fn cuCtxEnablePeerAccess @4000 (peer: usize, flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        set_peer_access(peer, true)
    }
    fn cuCtxDisablePeerAccess @4000 (peer: usize) { set_peer_access(peer, false) }
}
