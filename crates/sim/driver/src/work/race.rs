//! The race checker. Each memory access must be to live memory that the device may touch, and must be ordered
//! after every pending access that it conflicts with.

use std::ops::Range;

use super::clock::{Clock, Stamp};
use super::stream::Stream;
use crate::abi::{ILLEGAL_ADDRESS, INVALID_VALUE, Result};
use crate::config::config;
use crate::gpu::{self, Gpu};
use crate::memory::piece::Piece;
use crate::memory::{Kind, Region};

/// Bytes that some work reads or writes, by the program's addresses.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Touch {
    pub address: u64,
    pub bytes: u64,
    pub writes: bool,
}

/// The kind of work that makes an access. It decides which memory is reachable, and how a bad access fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    /// Reaches any device's memory, with or without peer access.
    Copy,
    Fill,
    Kernel,
}

struct Access {
    what: &'static str,
    stamp: Stamp,
    /// The range is in the backing's addresses, so that accesses through two mappings of one handle can
    /// conflict.
    range: Range<u64>,
    writes: bool,
}

/// A backing's accesses that may still be pending.
#[derive(Default)]
pub struct History(Vec<Access>);

impl History {
    pub fn users(&self) -> Clock {
        let mut clock = Clock::default();
        self.0.iter().for_each(|access| clock.add(access.stamp));
        clock
    }
}

impl Gpu {
    /// The memory that a touch reaches, in order.
    pub fn reach(&self, what: &str, touch: Touch, engine: Engine, stream: Stream) -> Result<Vec<Piece>> {
        let Touch { address, bytes, writes } = touch;
        let end = address.checked_add(bytes).ok_or(INVALID_VALUE)?;
        let fault = |why: &str| {
            let error = if engine == Engine::Kernel { ILLEGAL_ADDRESS } else { INVALID_VALUE };
            let verb = if writes { "writes" } else { "reads" };
            gpu::breach(format_args!("{what} {verb} {bytes} bytes at {address:#x}, {why}"), error)
        };
        let (mut next, mut pieces) = (address, Vec::new());
        while next < end {
            // An access may continue into the next region only if that is a virtual memory mapping.
            let continues = |region: &&Region| next == address || matches!(region.kind, Kind::Mapped { .. });
            let region = match self.memory.containing(next).filter(continues) {
                Some(region) => region,
                None if self.memory.reservation(next).is_some() => {
                    return Err(fault("where nothing is mapped"));
                }
                None if next == address && self.memory.is_stale(next) => {
                    return Err(fault("which was freed"));
                }
                None if engine == Engine::Kernel => return Err(fault("outside any allocation")),
                None => return Err(INVALID_VALUE),
            };
            if !self.may_touch(region, writes, engine, stream) {
                return Err(fault(&format!(
                    "to which device {} has no such access",
                    stream.context.device()
                )));
            }
            let (start, stop) = (next - region.start, end.min(region.end()) - region.start);
            let range = region.backing.address + start..region.backing.address + stop;
            pieces.push(Piece { backing: region.backing.clone(), range });
            next = region.start + stop;
        }
        Ok(pieces)
    }

    /// Contract 7.11 and 7.12.
    fn may_touch(&self, region: &Region, writes: bool, engine: Engine, stream: Stream) -> bool {
        let device = stream.context.device();
        let access = match region.kind {
            Kind::Mapped { access, .. } => access,
            Kind::Pooled { pool } => self.memory.pool_access(pool),
            Kind::Plain if engine != Engine::Copy && region.device != device => {
                return self
                    .contexts
                    .get(&stream.context.owner().id())
                    .is_some_and(|own| own.peers.contains(&region.context));
            }
            _ => return true,
        };
        access.allows(device, writes) || engine == Engine::Copy && access.allows(region.device, writes)
    }

    pub fn check_races(
        &self,
        what: &'static str,
        pieces: &[Piece],
        writes: bool,
        stamp: Stamp,
        after: &Clock,
    ) {
        if !config().checks {
            return;
        }
        for Piece { backing, range } in pieces {
            let history = &mut backing.history.lock().0;
            history.retain(|earlier| {
                if earlier.range.end <= range.start || range.end <= earlier.range.start {
                    return !self.is_finished(earlier.stamp);
                }
                if self.is_finished(earlier.stamp) {
                    return false;
                }
                let ordered = after.covers(earlier.stamp);
                if !ordered && (writes || earlier.writes) {
                    self.report_race(
                        what,
                        stamp,
                        earlier,
                        range.start.max(earlier.range.start),
                        backing.address,
                    );
                }
                // Whatever would race with the earlier access now races with this one.
                let within = range.start <= earlier.range.start && earlier.range.end <= range.end;
                !(ordered && within && (writes || !earlier.writes))
            });
            history.push(Access { what, stamp, range: range.clone(), writes });
        }
    }

    fn report_race(&self, what: &str, stamp: Stamp, earlier: &Access, at: u64, backing: u64) {
        let region = self.memory.regions.values().find(|region| region.backing.address == backing);
        let address = region.map_or(at, |region| at - backing + region.start);
        let (stream, other, other_stream) = (stamp.stream, earlier.what, earlier.stamp.stream);
        gpu::breach(
            format_args!(
                "race at {address:#x}: nothing orders {what} on stream {stream} after {other} on stream {other_stream}"
            ),
            ILLEGAL_ADDRESS,
        );
    }

    /// Checks that no pending work uses a region, for calls that remove memory without waiting.
    pub fn require_idle(&self, region: &Region, call: &str) {
        let history = region.backing.history.lock();
        // An allocation alone touches nothing.
        let busy = |access: &&Access| access.what != super::ALLOCATION && !self.is_finished(access.stamp);
        if let Some(Access { what, stamp, .. }) = history.0.iter().find(busy) {
            let (start, stream) = (region.start, stamp.stream);
            gpu::breach(
                format_args!("{call} at {start:#x} while {what} on stream {stream} is pending"),
                ILLEGAL_ADDRESS,
            );
        }
    }
}
