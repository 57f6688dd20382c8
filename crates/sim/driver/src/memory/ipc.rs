//! Sharing plain allocations with other processes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use super::backing::Backing;
use super::{Kind, Region, plain};
use crate::abi::*;
use crate::{context, gpu};

/// Where another process finds an allocation's file.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Export {
    process: u32,
    descriptor: i32,
    /// File descriptors are reused, so the inode tells whether the allocation still exists.
    inode: u64,
    buffer_id: u64,
    bytes: u64,
}

/// `CUipcMemHandle`: 64 bytes.
#[repr(C)]
#[derive(Clone, Copy)]
struct Handle {
    export: Export,
    unused: [u64; 4],
}

/// An interior pointer exports its whole allocation.
fn export(address: u64) -> Result<Handle> {
    context::current()?;
    let gpu = gpu::lock();
    let region = gpu.memory.containing(address).filter(|region| matches!(region.kind, Kind::Plain));
    let region = region.ok_or(INVALID_VALUE)?;
    let file = region.backing.export()?;
    let export = Export {
        process: std::process::id(),
        descriptor: file.as_raw_fd(),
        inode: file.metadata().map_err(|_| OPERATING_SYSTEM)?.ino(),
        buffer_id: region.buffer_id,
        bytes: region.bytes,
    };
    Ok(Handle { export, unused: [0; 4] })
}

fn open(out: Out<u64>, Handle { export, .. }: Handle) -> Result {
    let context = context::current()?.owner();
    out.check()?;
    require(export.process != std::process::id(), INVALID_CONTEXT)?;
    let memory = &mut gpu::lock().memory;
    for region in memory.regions.values_mut().filter(|region| region.context == context.id()) {
        if let Kind::Imported { export: known, opens } = &mut region.kind
            && *known == export
        {
            *opens += 1;
            return out.set(region.start);
        }
    }
    let path = format!("/proc/{}/fd/{}", export.process, export.descriptor);
    let lives =
        std::fs::metadata(&path).is_ok_and(|file| file.ino() == export.inode && file.len() >= export.bytes);
    require(lives, INVALID_HANDLE)?;
    let file = File::options().read(true).write(true).open(path).map_err(|_| MAP_FAILED)?;
    let kind = Kind::Imported { export, opens: 1 };
    out.set(memory.add(Region::new(
        Backing::imported(&file)?,
        export.bytes,
        kind,
        context.device(),
        context.id(),
    )))
}

entry_points! {
    fn cuIpcGetMemHandle @4010 (out: Out<Handle>, address: u64) { out.set(export(address)?) }
    fn cuIpcOpenMemHandle @4010 (out: Out<u64>, handle: Handle, _flags: u32) { open(out, handle) }
    fn cuIpcOpenMemHandle_v2 @11000 (out: Out<u64>, handle: Handle, _flags: u32) { open(out, handle) }
    fn cuIpcCloseMemHandle @4010 (address: u64) {
        let mut gpu = gpu::lock();
        let kind = gpu.memory.regions.get_mut(&address).map(|region| &mut region.kind);
        if let Some(Kind::Imported { opens: opens @ 2.., .. }) = kind {
            *opens -= 1;
            return Ok(());
        }
        plain::wait_and_free(&mut gpu, address, |kind| matches!(kind, Kind::Imported { .. }), INVALID_VALUE)
    }
}
