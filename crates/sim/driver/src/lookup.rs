//! `cuGetProcAddress`, and the names of errors.

use std::ffi::c_char;
use std::sync::OnceLock;

use crate::abi::*;
use crate::config::config;
use crate::entry::{Entry, bare_name};
use crate::{context, device, green, memory, work};

static TABLES: &[&[Entry]] = &[
    ENTRIES,
    context::ENTRIES,
    device::ENTRIES,
    green::ENTRIES,
    memory::array::ENTRIES,
    memory::ipc::ENTRIES,
    memory::plain::ENTRIES,
    memory::pointer::ENTRIES,
    memory::pool::ENTRIES,
    memory::pool::graphs::ENTRIES,
    memory::vmm::ENTRIES,
    work::capture::ENTRIES,
    work::copy::ENTRIES,
    work::event::ENTRIES,
    work::graph::ENTRIES,
    work::kernel::ENTRIES,
    work::stream::ENTRIES,
];

/// Each ABI of the entry point with this bare name.
pub fn versions_of(name: &str) -> impl Iterator<Item = &'static Entry> {
    TABLES
        .iter()
        .copied()
        .flatten()
        .filter(move |entry| entry.symbol.starts_with(name) && bare_name(entry.symbol) == name)
}

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
const PER_THREAD_SINCE: i32 = 7000;
const FOUND: i32 = 0;
const SYMBOL_NOT_FOUND: i32 = 1;
const VERSION_NOT_SUFFICIENT: i32 = 2;

/// The address, or zero, and a `CUdriverProcAddressQueryResult`.
fn find(name: &str, version: i32, flags: u64) -> Result<(usize, i32)> {
    require(flags <= PER_THREAD_DEFAULT_STREAM, INVALID_VALUE)?;
    let per_thread = flags == PER_THREAD_DEFAULT_STREAM && version >= PER_THREAD_SINCE;
    let present = || versions_of(name).filter(|entry| entry.since <= config().driver_version);
    Ok(match present().filter(|entry| entry.since <= version).max_by_key(|entry| entry.since) {
        Some(entry) if per_thread => (entry.per_thread_address.addr(), FOUND),
        Some(entry) => (entry.address.addr(), FOUND),
        None if present().next().is_some() => (0, VERSION_NOT_SUFFICIENT),
        None => (0, SYMBOL_NOT_FOUND),
    })
}

/// A callback that receives the name, version and flags of each `cuGetProcAddress` request.
pub type Observer = extern "C" fn(In<c_char>, i32, u64);
pub static OBSERVER: OnceLock<Observer> = OnceLock::new();

fn answer(name: In<c_char>, version: i32, flags: u64) -> Result<(usize, i32)> {
    let answer = find(name.text()?, version, flags);
    OBSERVER.get().inspect(|observer| observer(name, version, flags));
    answer
}

fn give_text(out: Out<usize>, text: Option<&'static str>) -> Result {
    out.set(text.map_or(0, |text| text.as_ptr().addr()))?;
    require(text.is_some(), INVALID_VALUE)
}

entry_points! {
    #[BeforeInit]
    fn cuGetProcAddress @11030 (name: In<c_char>, out: Out<usize>, version: i32, flags: u64) {
        let (address, _) = answer(name, version, flags)?;
        out.set(address)?;
        require(address != 0, NOT_FOUND)
    }
    #[BeforeInit]
    fn cuGetProcAddress_v2 @12000 (
        name: In<c_char>, out: Out<usize>, version: i32, flags: u64, status: Out<i32>,
    ) {
        let (address, found) = answer(name, version, flags)?;
        status.set_if_wanted(found);
        out.set(address)
    }
    // The tables are NVIDIA's private interface, which is why its own libcudart cannot run here.
    #[BeforeInit]
    fn cuGetExportTable @3000 (_out: Out<usize>, _id: usize) { crate::limits::private_interface() }
    #[BeforeInit]
    fn cuGetErrorName @6000 (code: i32, out: Out<usize>) {
        give_text(out, describe(code).map(|(name, _)| name))
    }
    #[BeforeInit]
    fn cuGetErrorString @6000 (code: i32, out: Out<usize>) {
        give_text(out, describe(code).map(|(_, text)| text))
    }
    fn cuProfilerStart @4000 () { Ok(()) }
    fn cuProfilerStop @4000 () { Ok(()) }
}
