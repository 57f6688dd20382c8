//! Anonymous mappings, any part of which can be unmapped.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use vramtrace::internal::record::{self, Entry};
use vramtrace::internal::stack::{PythonActivity, python_activity};
use vramtrace_capture::{Kind, OriginId, Space};

/// The end of each recorded mapping, by its start.
type Ends = Mutex<BTreeMap<usize, usize>>;

static FIRST: Ends = Mutex::new(BTreeMap::new());
static ENDS: AtomicPtr<Ends> = AtomicPtr::new((&raw const FIRST).cast_mut());

/// The parent's table may have been locked at the fork, and is not of this ledger.
pub fn forked() {
    ENDS.store(Box::leak(Box::default()), Ordering::Release);
}

fn ends() -> &'static Ends {
    // SAFETY: it points to a static or to a leaked box.
    unsafe { &*ENDS.load(Ordering::Acquire) }
}

fn end_of(start: usize, size: usize) -> usize {
    // SAFETY: it has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    start.saturating_add(size).checked_next_multiple_of(page).unwrap_or(usize::MAX)
}

fn add(entry: &mut Entry, ends: &mut BTreeMap<usize, usize>, origin: OriginId, start: usize, end: usize) {
    if start < end {
        entry.track(origin, Kind::Mapping, start as u64, (end - start) as u64);
        ends.insert(start, end);
    }
}

pub extern "C" fn mapped(address: usize, size: usize) {
    let Some(mut entry) = record::enter_if_recording() else { return };
    let space = Space { kind: Kind::Mapping, device: 0 };
    let is_import = python_activity() == PythonActivity::Importing;
    let origin = if is_import { entry.bare_origin(space) } else { entry.here(space) };
    if let Ok(mut ends) = ends().lock() {
        add(&mut entry, &mut ends, origin, address, end_of(address, size));
    }
}

pub extern "C" fn unmapped(address: usize, size: usize) -> bool {
    let Some(mut entry) = record::enter_if_recording() else { return false };
    let Ok(mut ends) = ends().lock() else { return false };
    let (cut_end, mut any) = (end_of(address, size), false);
    while let Some((&start, &end)) =
        ends.range(..cut_end).next_back().filter(|&(_, &end)| size != 0 && end > address)
    {
        any = true;
        ends.remove(&start);
        if let Some(block) = entry.untrack(Kind::Mapping, start as u64) {
            add(&mut entry, &mut ends, block.origin, start, address);
            add(&mut entry, &mut ends, block.origin, cut_end, end);
        }
    }
    any
}
