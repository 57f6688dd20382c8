//! Lets the host compute the results of a foreign kernel: one that the simulator cannot run, such as
//! PyTorch's. The race checker sees neither the kernel's accesses nor these.

use std::ops::Range;
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::piece::{self, Piece};
use super::ranges::Ranges;
use crate::config::config;
use crate::gpu::{self, Gpu};

/// The addresses of stand-ins: results that were not computed, and results that were computed from those.
static STAND_INS: LazyLock<Mutex<Ranges>> = LazyLock::new(Mutex::default);

/// The addresses of tensors that no operator has written yet. A foreign kernel may have been meant to write
/// them.
static UNWRITTEN: LazyLock<Mutex<Ranges>> = LazyLock::new(Mutex::default);

fn span(address: u64, bytes: u64) -> Range<u64> {
    address..address.saturating_add(bytes)
}

/// The memory behind some addresses, as far as they are mapped.
fn pieces(gpu: &Gpu, mut range: Range<u64>) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some(region) = gpu.memory.containing(range.start).filter(|_| !range.is_empty()) {
        let (end, in_backing) =
            (range.end.min(region.end()), |at| at - region.start + region.backing.address);
        pieces
            .push(Piece { backing: region.backing.clone(), range: in_backing(range.start)..in_backing(end) });
        range.start = end;
    }
    pieces
}

#[unsafe(no_mangle)]
extern "C" fn vramtraceSimSmallSize() -> u64 {
    config().small_size
}

/// Whether work that is submitted now may take effect later: in a graph, or behind a host function.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimDefers() -> bool {
    let gpu = gpu::lock();
    !gpu.captures.is_empty() || !gpu.blocked.is_empty()
}

/// Copies from the host, or writes zeros if `source` is null.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimWrite(address: u64, source: u64, bytes: u64) {
    let gpu = gpu::lock();
    let targets = pieces(&gpu, span(address, bytes));
    match source {
        0 => targets.iter().for_each(|target| target.fill(&[0])),
        _ => piece::copy(targets, vec![Piece::pageable(source, bytes)]),
    }
}

/// Marks bytes as written, before the host writes them directly. Copies skip the pages that are not marked.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimWillWrite(address: u64, bytes: u64) {
    for Piece { backing, range } in pieces(&gpu::lock(), span(address, bytes)) {
        backing.will_write(range);
    }
}

/// False if all of these bytes are known to be zero, so that reading them would only fault pages in.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimIsWritten(address: u64, bytes: u64) -> bool {
    let pieces = pieces(&gpu::lock(), span(address, bytes));
    pieces.into_iter().any(|Piece { backing, range }| !backing.written_within(range).is_empty())
}

fn set(ranges: &Mutex<Ranges>, address: u64, bytes: u64, is_member: bool) {
    match (bytes, is_member) {
        (0, _) => 0,
        (_, true) => ranges.lock().insert(span(address, bytes)),
        (_, false) => ranges.lock().remove(span(address, bytes)),
    };
}

#[unsafe(no_mangle)]
extern "C" fn vramtraceSimMarkUnwritten(address: u64, bytes: u64, is_unwritten: bool) {
    set(&UNWRITTEN, address, bytes, is_unwritten);
}

#[unsafe(no_mangle)]
extern "C" fn vramtraceSimMarkStandIn(address: u64, bytes: u64, is_stand_in: bool) {
    set(&UNWRITTEN, address, bytes, false);
    set(&STAND_INS, address, bytes, is_stand_in);
}

/// Whether any of these bytes is a stand-in. Bytes that were never written count as stand-ins too.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimIsStandIn(address: u64, bytes: u64) -> bool {
    bytes > 0
        && [&STAND_INS, &UNWRITTEN].iter().any(|set| !set.lock().within(span(address, bytes)).is_empty())
}
