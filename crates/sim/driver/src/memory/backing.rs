//! The host memory behind an allocation. Pages that hold only zeros are left untouched, so that a large
//! device fits a small machine.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::budget::Charge;
use super::os;
use super::ranges::Ranges;
use crate::abi::{OPERATING_SYSTEM, OUT_OF_MEMORY, Result, require};
use crate::work::race::History;

/// Bytes of device memory that have been written, in whole pages.
pub static RESIDENT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Private,
    Shared,
    /// The program's own memory.
    Borrowed,
}

pub struct Backing {
    pub address: u64,
    pub bytes: u64,
    pub history: Mutex<History>,
    source: Source,
    written: Mutex<Ranges>,
    /// Set if the host or another process can write here directly, in which case `written` is incomplete.
    exposed: AtomicBool,
    file: OnceLock<File>,
    _charge: Option<Charge>,
}

/// Freed ranges stay reserved for a while, so that a stale pointer can be recognised and addresses are reused
/// as on a real device.
struct Freed {
    bytes_by_address: BTreeMap<u64, u64>,
    oldest_first: VecDeque<(u64, u64)>,
}

const FREED_RANGES_KEPT: usize = 256;
static FREED: Mutex<Freed> =
    Mutex::new(Freed { bytes_by_address: BTreeMap::new(), oldest_first: VecDeque::new() });

pub fn was_freed(address: u64) -> bool {
    FREED
        .lock()
        .bytes_by_address
        .range(..=address)
        .next_back()
        .is_some_and(|(start, bytes)| address - start < *bytes)
}

fn reuse_freed(bytes: u64) -> Option<u64> {
    let mut freed = FREED.lock();
    let position = freed.oldest_first.iter().rposition(|range| range.1 == bytes)?;
    let (address, _) = freed.oldest_first.remove(position)?;
    freed.bytes_by_address.remove(&address);
    Some(address)
}

impl Backing {
    fn new(address: u64, bytes: u64, source: Source, charge: Option<Charge>) -> Arc<Self> {
        Arc::new(Self {
            address,
            bytes,
            history: Mutex::default(),
            source,
            written: Mutex::default(),
            exposed: AtomicBool::new(source == Source::Borrowed),
            file: OnceLock::new(),
            _charge: charge,
        })
    }

    /// Contract 2.2: large blocks start on a 2 MiB page.
    pub fn private(bytes: u64, charge: Option<Charge>) -> Result<Arc<Self>> {
        let bytes = bytes.checked_next_multiple_of(os::page_size()).ok_or(OUT_OF_MEMORY)?;
        let address = match reuse_freed(bytes) {
            Some(address) => address,
            None if bytes >= os::LARGE_PAGE / 2 => os::map_private_aligned(bytes, os::LARGE_PAGE)?,
            None => os::map_private(bytes)?,
        };
        Ok(Self::new(address, bytes, Source::Private, charge))
    }

    pub fn aliasable(bytes: u64, charge: Charge) -> Result<Arc<Self>> {
        Ok(Self::new(os::map_shared(bytes)?, bytes, Source::Shared, Some(charge)))
    }

    pub fn borrowed(address: u64, bytes: u64) -> Arc<Self> {
        Self::new(address, bytes, Source::Borrowed, None)
    }

    pub fn imported(file: &File) -> Result<Arc<Self>> {
        let bytes = file.metadata().map_err(|_| OPERATING_SYSTEM)?.len();
        Ok(Self::new(os::map_file(file.as_raw_fd(), bytes)?, bytes, Source::Shared, None).exposed())
    }

    pub fn exposed(self: Arc<Self>) -> Arc<Self> {
        self.exposed.store(true, Relaxed);
        self
    }

    /// Moves the contents into a file that other processes can map. Aliases must be made again.
    pub fn export(&self) -> Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"vramtrace-sim".as_ptr(), libc::MFD_CLOEXEC) };
        require(descriptor >= 0, OPERATING_SYSTEM)?;
        // SAFETY: just opened, so nobody else owns it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(self.bytes).map_err(|_| OPERATING_SYSTEM)?;
        for part in self.written_within(self.whole()) {
            // SAFETY: inside our mapping.
            let data = unsafe {
                std::slice::from_raw_parts(part.start as *const u8, (part.end - part.start) as usize)
            };
            file.write_all_at(data, part.start - self.address).map_err(|_| OPERATING_SYSTEM)?;
        }
        let view = os::map_file(descriptor, self.bytes)?;
        // SAFETY: both ranges are ours, and the file holds the same contents.
        unsafe {
            let moved = os::alias(view, self.address, self.bytes);
            os::unmap(view, self.bytes);
            moved?;
        }
        self.exposed.store(true, Relaxed);
        Ok(self.file.get_or_init(|| file))
    }

    fn whole(&self) -> Range<u64> {
        self.address..self.address + self.bytes
    }

    /// The parts of `range` that may hold anything but zeros.
    pub fn written_within(&self, range: Range<u64>) -> Vec<Range<u64>> {
        if self.exposed.load(Relaxed) { vec![range] } else { self.written.lock().within(range) }
    }

    pub fn will_write(&self, range: Range<u64>) {
        if !self.exposed.load(Relaxed) {
            let page = os::page_size();
            let pages = range.start / page * page..range.end.next_multiple_of(page);
            RESIDENT.fetch_add(self.written.lock().insert(pages), Relaxed);
        }
    }

    pub fn zero(&self, range: Range<u64>) {
        const WORTH_DISCARDING: u64 = 64 << 10;
        assert!(self.address <= range.start && range.end <= self.address + self.bytes);
        let page = os::page_size();
        for part in self.written_within(range) {
            let pages = part.start.next_multiple_of(page)..part.end / page * page;
            let discard = !self.exposed.load(Relaxed) && pages.end >= pages.start + WORTH_DISCARDING;
            // SAFETY: everything here lies inside our mapping.
            unsafe {
                let clear = |start: u64, end: u64| (start as *mut u8).write_bytes(0, (end - start) as usize);
                if discard && os::discard(pages.start, pages.end - pages.start, self.source == Source::Shared)
                {
                    clear(part.start, pages.start);
                    clear(pages.end, part.end);
                    RESIDENT.fetch_sub(self.written.lock().remove(pages), Relaxed);
                } else {
                    clear(part.start, part.end);
                }
            }
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        let (address, bytes) = (self.address, self.bytes);
        let written = self.written.get_mut().remove(address..address + bytes);
        RESIDENT.fetch_sub(written, Relaxed);
        let dirty = written > 0 || self.exposed.load(Relaxed);
        let private = self.source == Source::Private && self.file.get().is_none();
        // SAFETY: the mapping is ours, and this was its last user.
        if private && (!dirty || unsafe { os::discard(address, bytes, false) }) {
            let mut freed = FREED.lock();
            freed.bytes_by_address.insert(address, bytes);
            freed.oldest_first.push_back((address, bytes));
            if freed.oldest_first.len() > FREED_RANGES_KEPT
                && let Some((address, bytes)) = freed.oldest_first.pop_front()
            {
                freed.bytes_by_address.remove(&address);
                // SAFETY: only the list held it.
                unsafe { os::unmap(address, bytes) };
            }
        } else if self.source != Source::Borrowed {
            // SAFETY: the mapping is ours, and this was its last user.
            unsafe { os::unmap(address, bytes) };
        }
    }
}
