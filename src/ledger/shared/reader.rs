//! The reading side of a shared mapping.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::layout::{self, Entry, ExtentKind, FOLDER, Header, Slot};
use super::{Plain, Region, merge_rings};
use vramtrace_capture::format::{Assembler, validate};
use vramtrace_capture::{Action, Capture, Device, Ending, Usage};

pub struct Reader {
    path: PathBuf,
    file: File,
    header: Region<Header>,
}

impl Reader {
    /// The names of this user's mappings.
    pub fn names() -> Vec<String> {
        let prefix = layout::name_prefix();
        let entries = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|n| n.starts_with(&prefix))
            .collect()
    }

    pub fn open(name: &str) -> Option<Self> {
        let (path, file) = open_own(name)?;
        let header = map(&file, 0, 1)?;
        let reader = Self { path, file, header };
        layout::is_readable(reader.header().magic.load(Acquire)).then_some(reader)
    }

    /// Removes a file that cannot be read (its process died while making it, or was of another format), once
    /// nobody can still want it.
    pub fn remove_if_abandoned(name: &str) {
        let Some((path, file)) = open_own(name) else { return };
        let Ok(metadata) = file.metadata() else { return };
        let mut magic = [0; 8];
        let never_begun = file.read_exact_at(&mut magic, 0).is_err() || magic == [0; 8];
        let patience = Duration::from_secs(if never_begun { 10 } else { 24 * 3600 });
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > patience) && !is_locked(&file) {
            let _ = std::fs::remove_file(path);
        }
    }

    fn header(&self) -> &Header {
        &self.header[0]
    }

    pub fn pid(&self) -> u32 {
        self.header().pid.load(Relaxed) as u32
    }

    pub fn is_alive(&self) -> bool {
        is_locked(&self.file)
    }

    pub fn capture_path(&self) -> PathBuf {
        let bytes = self.header().capture.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        OsString::from_vec(bytes.collect()).into()
    }

    /// Waits for any other reader that is storing this mapping. False if one has removed it.
    pub fn claim(&self) -> bool {
        // SAFETY: zeros are a valid `flock`, which then covers the whole file; the descriptor is open.
        unsafe {
            // This kind of lock is independent of the one that shows the process to be alive.
            let lock = libc::flock { l_type: libc::F_WRLCK as i16, ..std::mem::zeroed() };
            libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &raw const lock);
        }
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
    }

    pub fn remove(self) {
        let _ = std::fs::remove_file(self.path);
    }

    /// Asks the process for a walk and a fresh capture file.
    pub fn ask(&self, patience: Duration) -> bool {
        let header = self.header();
        let question = header.asked.fetch_add(1, Release).wrapping_add(1);
        layout::wake(&header.asked);
        let start = Instant::now();
        loop {
            let answered = header.answered.load(Acquire);
            if answered.wrapping_sub(question) as i32 >= 0 {
                return true;
            }
            if start.elapsed() >= patience || !self.is_alive() {
                return false;
            }
            layout::wait(&header.answered, answered, Duration::from_millis(50));
        }
    }

    pub fn capture(&self) -> Option<Capture> {
        let alive = self.is_alive();
        // Blocks come first: the journal then holds the origin of each.
        let slots = self.extents::<Slot>(ExtentKind::Slots)?;
        let blocks = slots.iter().flat_map(|slots| slots.iter()).filter_map(Slot::block).collect();
        let events = merge_rings(self.extents::<Entry>(ExtentKind::Ring)?.iter().map(|ring| &**ring));
        let journal = (0..100).find_map(|_| self.journal())?;
        let mut capture = Capture { blocks, events, ..Assembler::read(&journal).ok()?.finish() };
        if !alive && capture.process.ending == Ending::Running {
            capture.process.ending = Ending::Cut;
        }
        self.add_counters(&mut capture);
        validate(&mut capture).ok()?;
        bring_up_to_date(&mut capture);
        Some(capture)
    }

    fn extents<T: Plain>(&self, kind: ExtentKind) -> Option<Vec<Region<T>>> {
        let header = self.header();
        let extents = header.extents.iter().take(header.extent_count.load(Acquire) as usize);
        extents
            .filter(|extent| extent.kind.load(Relaxed) == kind as u64)
            .map(|extent| map(&self.file, extent.offset.load(Relaxed), extent.elements.load(Relaxed)))
            .collect()
    }

    /// `None` if it was replaced while being read.
    fn journal(&self) -> Option<Vec<u8>> {
        let offset = Some(self.header().journal.load(Acquire)).filter(|&offset| offset != 0)?;
        let mut length = [0; 8];
        self.file.read_exact_at(&mut length, offset).ok()?;
        let mut bytes = vec![0; u64::from_ne_bytes(length).min(self.file.metadata().ok()?.len()) as usize];
        self.file.read_exact_at(&mut bytes, offset + 8).ok()?;
        (self.header().journal.load(Acquire) == offset).then_some(bytes)
    }

    fn add_counters(&self, capture: &mut Capture) {
        let header = self.header();
        let status = header.left_with.load(Relaxed).checked_sub(256).map(|status| status as i32);
        capture.process.exit_status = capture.process.exit_status.or(status);
        capture.dropped.blocks = header.dropped_blocks.load(Relaxed);
        capture.process.millis = capture.process.millis.max(header.millis.load(Relaxed));
        for (index, peaks) in (0..=u8::MAX).zip(&header.peaks) {
            let (live, reserved) = (peaks.live.load(Relaxed), peaks.reserved.load(Relaxed));
            if live != 0 || reserved != 0 {
                let at = capture.devices.binary_search_by_key(&index, |device| device.index).unwrap_or_else(
                    |at| {
                        capture.devices.insert(at, Device { index, ..Device::default() });
                        at
                    },
                );
                (capture.devices[at].peak_live_bytes, capture.devices[at].peak_reserved_bytes) =
                    (live, reserved);
            }
        }
    }
}

/// Usage, lives and the clocks reach the journal only now and then. Blocks, events and samples tell what came since,
/// except for the lives, which are marked as stale.
fn bring_up_to_date(capture: &mut Capture) {
    let counted: Vec<_> = capture.usage.iter().map(|usage| usage.last).collect();
    let trace_begins = capture.events.first().map_or(u64::MAX, |event| event.event);
    let older = capture.blocks.iter().filter(|block| block.birth < trace_begins).map(|b| (b.origin, b.birth));
    let traced = capture.events.iter().filter(|event| event.action == Action::Allocate);
    for (origin, birth) in older.chain(traced.map(|event| (event.origin, event.event))) {
        if birth > counted[origin.0 as usize] {
            let usage = &mut capture.usage[origin.0 as usize];
            let first = if usage.allocations == 0 { birth } else { usage.first.min(birth) };
            *usage = Usage { allocations: usage.allocations + 1, first, last: usage.last.max(birth) };
        }
    }
    for lives in capture.lives.iter_mut().flatten() {
        let origin = lives.origin.0 as usize;
        lives.stale_after = Some(counted[origin]).filter(|&last| last < capture.usage[origin].last);
    }
    let process = &mut capture.process;
    for sample in capture.series.iter().filter_map(|series| series.samples.last()) {
        (process.events, process.millis) =
            (process.events.max(sample.event), process.millis.max(sample.millis));
    }
    process.events = process.events.max(capture.events.last().map_or(0, |event| event.event));
}

/// Anyone can make files in `/dev/shm`, and the name may come from a capture, so both are checked.
fn open_own(name: &str) -> Option<(PathBuf, File)> {
    if !name.starts_with(&layout::name_prefix()) || name.contains('/') {
        return None;
    }
    let path = Path::new(FOLDER).join(name);
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(&path).ok()?;
    let metadata = file.metadata().ok()?;
    // SAFETY: it has no preconditions.
    (metadata.is_file() && metadata.uid() == unsafe { libc::geteuid() }).then_some((path, file))
}

fn map<T: Plain>(file: &File, offset: u64, elements: u64) -> Option<Region<T>> {
    let room = file.metadata().ok()?.len().checked_sub(offset)?;
    if elements > room || Region::<T>::bytes_for(elements as usize) as u64 > room {
        return None;
    }
    let region = Region::new(elements as usize).ok()?;
    region.back(0..region.len(), file, offset).ok().map(|()| region)
}

fn is_locked(file: &File) -> bool {
    // SAFETY: the descriptor is open.
    unsafe {
        let taken = libc::flock(file.as_raw_fd(), libc::LOCK_SH | libc::LOCK_NB) == 0;
        libc::flock(file.as_raw_fd(), libc::LOCK_UN);
        !taken
    }
}
