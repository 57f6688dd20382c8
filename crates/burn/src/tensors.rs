//! Puts buffers in the ledger, in the order in which they were made and freed.
//!
//! Steps are found from the program's calls, as it makes them. A buffer that a server makes later waits in a queue for
//! the thread that asked for it, which records it at its next call. Frees are found by looking at the counts.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use vramtrace::internal::record::{self, Entry, Ticket};
use vramtrace_capture::{Block, Kind, OriginId, OwnerId, Space};

use crate::buffers::Buffer;
use crate::counts::Count;
use crate::threads;

/// Fusion is never this many operations behind the program.
const REMEMBERED_CALLS: usize = 1 << 14;
/// After so many later buffers, any thread records one whose own thread has not come back.
const LONGEST_WAIT: u64 = 1 << 12;
/// A free is seen at most this share of the buffer's age late, so a large pile costs little to look over.
const LATENESS: u64 = 32;

static TENSORS: LazyLock<Mutex<Tensors>> = LazyLock::new(Mutex::default);
static ANY_SEEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// That of this thread's latest buffer. A call does not show its device.
    static DEVICE: Cell<u8> = const { Cell::new(0) };
}

/// One of the program's calls.
#[derive(Clone, Copy, Default)]
struct Call {
    origin: OriginId,
    thread: usize,
}

/// What asked for a buffer.
#[derive(Clone, Copy)]
pub enum Maker {
    ThisThread,
    /// By the id of its first output.
    #[cfg_attr(not(feature = "fusion"), allow(dead_code))]
    Operation(u64),
    /// burn itself, for scratch or to tune a kernel.
    Burn,
}

enum Event {
    Made { serial: u64, bytes: u64, device: u8, call: Option<Call>, operation: Option<u64> },
    Freed { serial: u64 },
}

#[derive(Default)]
struct Tensors {
    /// By operation, modulo the length.
    calls: Vec<Option<(u64, Call)>>,
    /// How many buffers there have been. It is the clock, and gives each its serial.
    made: u64,
    /// By when to look at each next, and its serial.
    watched: BTreeMap<(u64, u64), Count>,
    events: VecDeque<Event>,
    tickets: FxHashMap<u64, Ticket>,
    next_offset: u64,
}

fn lock() -> MutexGuard<'static, Tensors> {
    TENSORS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn any_seen() -> bool {
    ANY_SEEN.load(Relaxed)
}

pub fn note_seen() {
    ANY_SEEN.store(true, Relaxed);
}

/// This thread has asked fusion for an operation.
#[cfg(feature = "fusion")]
pub fn asked_for(operation: u64) {
    let Some(mut entry) = record::enter() else { return };
    let mut tensors = lock();
    let call = tensors.arrive(&mut entry);
    tensors.calls.resize(REMEMBERED_CALLS, None);
    if tensors.call_of(operation).is_none() {
        tensors.calls[operation as usize % REMEMBERED_CALLS] = Some((operation, call));
    }
}

pub fn made(buffer: Buffer, maker: Maker) {
    let Some(mut entry) = record::enter() else { return };
    let mut tensors = lock();
    tensors.made += 1;
    let (serial, Buffer { count, bytes, device }) = (tensors.made, buffer);
    tensors.look_for_frees(serial);
    let (call, operation) = match maker {
        Maker::ThisThread => (Some(tensors.arrive(&mut entry)), None),
        Maker::Operation(operation) => (None, Some(operation)),
        Maker::Burn => (None, None),
    };
    tensors.events.push_back(Event::Made { serial, bytes, device, call, operation });
    tensors.watched.insert((serial + 1, serial), count);
    if call.is_some() {
        tensors.record(&mut entry, false);
    }
}

pub fn catch_up() {
    record_all(|count| !count.is_in_use());
}

/// burn never runs the drops that end a program, so a buffer that is left at exit was not forgotten.
pub fn finish() {
    record_all(|_| true);
}

fn record_all(is_freed: fn(&Count) -> bool) {
    threads::unwatched(|| {
        let Some(mut entry) = record::enter_if_recording() else { return };
        let mut tensors = lock();
        let Tensors { watched, events, .. } = &mut *tensors;
        let freed = watched.extract_if(.., |_, count| is_freed(count));
        events.extend(freed.map(|((_, serial), _)| Event::Freed { serial }));
        tensors.record(&mut entry, true);
    });
}

impl Tensors {
    /// Notes where this thread is, once its earlier calls' buffers are in the ledger.
    fn arrive(&mut self, entry: &mut Entry) -> Call {
        self.record(entry, false);
        let space = Space { kind: Kind::Tensor, device: DEVICE.get() };
        Call { origin: entry.origin(space, OwnerId::NONE), thread: threads::id() }
    }

    fn call_of(&self, operation: u64) -> Option<Call> {
        let (known, call) = (*self.calls.get(operation as usize % REMEMBERED_CALLS)?)?;
        (known == operation).then_some(call)
    }

    fn look_for_frees(&mut self, now: u64) {
        while let Some(due) = self.watched.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, serial), count) = due.remove_entry();
            if count.is_in_use() {
                self.watched.insert((now + 1 + (now - serial) / LATENESS, serial), count);
            } else {
                self.events.push_back(Event::Freed { serial });
            }
        }
    }

    /// Records this thread's events, or all of them.
    fn record(&mut self, entry: &mut Entry, is_all: bool) {
        let mut events = std::mem::take(&mut self.events);
        events.retain(|event| self.try_to_record(event, entry, is_all).is_none());
        self.events = events;
    }

    fn try_to_record(&mut self, event: &Event, entry: &mut Entry, is_all: bool) -> Option<()> {
        match *event {
            Event::Freed { serial } => entry.freed(self.tickets.remove(&serial)?),
            Event::Made { serial, bytes, device, call, operation } => {
                let call = call.or_else(|| self.call_of(operation?));
                let is_ours = call.map_or(operation.is_none(), |call| call.thread == threads::id());
                if !(is_ours || is_all || self.made - serial > LONGEST_WAIT) {
                    return None;
                }
                let space = Space { kind: Kind::Tensor, device };
                let origin = match call {
                    Some(call) => {
                        DEVICE.set(device);
                        entry.origin_in(space, call.origin)
                    }
                    None => entry.bare_origin(space),
                };
                let address = Block::UNPLACED + self.next_offset;
                self.next_offset = self.next_offset.wrapping_add(bytes) % Block::UNPLACED;
                self.tickets.insert(serial, entry.allocated(origin, address, bytes, 0));
            }
        }
        Some(())
    }
}
