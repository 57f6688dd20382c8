//! The writing side of a shared mapping.
//!
//! When `/dev/shm` is missing or short of room the file is given up and the ledger goes on in private memory.

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use super::layout::{self, ExtentKind, FOLDER, Header, MAGIC};
use super::{Plain, Region};
use crate::ledger::{lock, process};

pub struct Mapping {
    header: Region<Header>,
    name: String,
    is_shared: AtomicBool,
    /// The bytes of the file that are in use.
    held: AtomicU64,
    end: AtomicU64,
    journal: Mutex<Option<Journal>>,
}

struct Journal {
    bytes: Region<AtomicU8>,
    used: usize,
}

const LENGTH_BYTES: usize = size_of::<u64>();

impl Mapping {
    /// It is shared only if there is a capture file through which readers will find it.
    pub fn new(capture: Option<&Path>) -> io::Result<Self> {
        let mapping = Self {
            header: Region::new(1)?,
            name: format!("{}{}-{:x}", layout::name_prefix(), std::process::id(), process::unique_number()),
            is_shared: AtomicBool::new(false),
            held: AtomicU64::new(0),
            end: AtomicU64::new(0),
            journal: Mutex::new(None),
        };
        if capture.is_some_and(|capture| mapping.share(capture).is_err()) {
            mapping.give_up();
        }
        Ok(mapping)
    }

    fn share(&self, capture: &Path) -> io::Result<()> {
        let file =
            OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(self.path())?;
        self.is_shared.store(true, Relaxed);
        // The header's mapping keeps this lock after the descriptor is closed, until exit or exec.
        // SAFETY: the descriptor is open.
        if unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } != 0 {
            return Err(io::Error::last_os_error());
        }
        self.extend(&file, &self.header, 0..1)?;
        let header = self.header();
        for (to, from) in header.capture.iter().zip(capture.as_os_str().as_bytes()) {
            to.store(*from, Relaxed);
        }
        header.pid.store(std::process::id().into(), Relaxed);
        header.magic.store(MAGIC, Release);
        Ok(())
    }

    fn path(&self) -> PathBuf {
        Path::new(FOLDER).join(&self.name)
    }

    pub fn name(&self) -> Option<&str> {
        self.is_shared.load(Relaxed).then_some(&self.name)
    }

    pub fn header(&self) -> &Header {
        &self.header[0]
    }

    /// Removes the file. Readers then have the capture file alone.
    pub fn give_up(&self) {
        if self.is_shared.swap(false, Relaxed) {
            let _ = std::fs::remove_file(self.path());
        }
    }

    /// For a forked child, which must neither write to its parent's mapping nor keep it locked.
    pub fn leave_to_parent(&self) {
        self.is_shared.store(false, Relaxed);
        self.header.detach();
    }

    /// Space is allocated first, since touching a page that does not fit raises SIGBUS.
    fn extend<T: Plain>(&self, file: &File, region: &Region<T>, elements: Range<usize>) -> io::Result<u64> {
        let bytes = Region::<T>::bytes_for(elements.len()) as u64;
        let offset = self.end.fetch_add(bytes, Relaxed);
        // Data loaders pass batches through /dev/shm and die when it is full, so most of it is left to them.
        let held = self.held.fetch_add(bytes, Relaxed) + bytes;
        if held > free_bytes(file)? / 8 || !process::may_write(offset + bytes) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        // SAFETY: the descriptor is open.
        while unsafe { libc::fallocate(file.as_raw_fd(), 0, offset as i64, bytes as i64) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        region.back(elements, file, offset).map(|()| offset)
    }

    /// The file is opened anew each time, because programs close descriptors that they do not know.
    fn place<T: Plain>(&self, region: &Region<T>, elements: Range<usize>) -> Option<u64> {
        self.name()?;
        let file = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(self.path());
        file.and_then(|file| self.extend(&file, region, elements)).inspect_err(|_| self.give_up()).ok()
    }

    /// Shares elements that have not been written yet. Callers take turns.
    pub fn publish<T: Plain>(&self, kind: ExtentKind, region: &Region<T>, elements: Range<usize>) {
        let header = self.header();
        let count = header.extent_count.load(Relaxed);
        let Some(extent) = header.extents.get(count as usize) else { return self.give_up() };
        if let Some(offset) = self.place(region, elements.clone()) {
            extent.kind.store(kind as u64, Relaxed);
            extent.offset.store(offset, Relaxed);
            extent.elements.store(elements.len() as u64, Relaxed);
            header.extent_count.store(count + 1, Release);
        }
    }

    /// Adds records to the journal. False if they do not fit, and it must be rewritten.
    pub fn append(&self, records: &[u8]) -> bool {
        lock(&self.journal).as_mut().is_some_and(|journal| journal.append(records))
    }

    /// Starts a new journal with these records. The old one serves until the new one is whole.
    pub fn rewrite(&self, records: &[u8]) {
        let length = Region::<AtomicU8>::bytes_for(2 * records.len() + LENGTH_BYTES).max(256 << 10);
        let Ok(bytes) = Region::new(length) else { return self.give_up() };
        let Some(offset) = self.place(&bytes, 0..length) else { return };
        let mut journal = Journal { bytes, used: 0 };
        journal.append(records);
        self.header().journal.store(offset, Release);
        if let Some(old) = lock(&self.journal).replace(journal) {
            // SAFETY: the range is the old journal's own, and nothing refers to it.
            unsafe {
                libc::madvise(old.bytes.as_ptr().cast_mut().cast(), old.bytes.len(), libc::MADV_REMOVE)
            };
            self.held.fetch_sub(old.bytes.len() as u64, Relaxed);
        }
    }

    /// The number of a reader's question that has no answer yet, waiting a while for one.
    pub fn await_question(&self, at_most: Duration) -> Option<u32> {
        let header = self.header();
        let answered = header.answered.load(Relaxed);
        layout::wait(&header.asked, answered, at_most);
        Some(header.asked.load(Acquire)).filter(|&asked| asked != answered)
    }

    pub fn answer(&self, question: u32) {
        self.header().answered.store(question, Release);
        layout::wake(&self.header().answered);
    }

    pub fn held_bytes(&self) -> u64 {
        self.held.load(Relaxed)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.give_up();
    }
}

impl Journal {
    fn append(&mut self, records: &[u8]) -> bool {
        let Some(room) = self.bytes.get(LENGTH_BYTES + self.used..LENGTH_BYTES + self.used + records.len())
        else {
            return false;
        };
        room.iter().zip(records).for_each(|(to, from)| to.store(*from, Relaxed));
        self.used += records.len();
        // SAFETY: the region is page-aligned, and its first word is only ever accessed as this one atomic.
        unsafe { AtomicU64::from_ptr(self.bytes.as_ptr().cast_mut().cast()) }
            .store(self.used as u64, Release);
        true
    }
}

fn free_bytes(file: &File) -> io::Result<u64> {
    // SAFETY: zeros are a valid `statvfs`, and the call only writes to it.
    let (status, space) = unsafe {
        let mut space = std::mem::zeroed::<libc::statvfs>();
        (libc::fstatvfs(file.as_raw_fd(), &mut space), space)
    };
    match status {
        // A tmpfs with no limit reports no blocks at all.
        0 if space.f_blocks == 0 => Ok(u64::MAX),
        0 => Ok(space.f_bavail.saturating_mul(space.f_frsize)),
        _ => Err(io::Error::last_os_error()),
    }
}
