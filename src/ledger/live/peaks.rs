//! Each device's peaks, and what was live at the highest.

use std::sync::atomic::Ordering::Relaxed;

use super::shard::Shard;
use super::{Ledger, State, Totals, levels};
use vramtrace_capture::format::Record;
use vramtrace_capture::{Device, OriginId};

#[derive(Default)]
pub struct Meter {
    device: Device,
    reserved: i64,
    /// The peak that `device.peak` shows, and the one that the journal does.
    described: u64,
    journaled: u64,
    is_at_peak: bool,
    totals: Totals,
}

impl State {
    fn meter(&mut self, index: u8) -> &mut Meter {
        let at = self.meters.binary_search_by_key(&index, |meter| meter.device.index).unwrap_or_else(|at| {
            self.meters
                .insert(at, Meter { device: Device { index, ..Device::default() }, ..Meter::default() });
            at
        });
        &mut self.meters[at]
    }

    fn live_bytes(&self, device: usize) -> i64 {
        self.shards.iter().map(|shard| shard.meters[device].live()).sum()
    }
}

impl Ledger {
    pub fn live_bytes(&self, device: u8) -> u64 {
        self.state().live_bytes(device.into()).max(0) as u64
    }

    pub fn peak_reserved_bytes(&self, device: u8) -> u64 {
        self.mapping.header().peaks[usize::from(device)].reserved.load(Relaxed)
    }

    #[cold]
    pub(super) fn raise_limit(&self, shard: &Shard, device: usize) {
        let mut state = self.state();
        let peak = &self.mapping.header().peaks[device].live;
        let shares = state.shards.iter().map(|shard| &shard.meters[device]);
        let live = shard.meters[device].raise_limit(shares, peak.load(Relaxed));
        if live > peak.fetch_max(live, Relaxed) {
            state.meter(device as u8).is_at_peak = true;
            self.is_at_peak.store(true, Relaxed);
        }
    }

    #[cold]
    pub(super) fn reserve(&self, origin: OriginId, bytes: i64) {
        let mut state = self.state();
        let device = self.catalog.lock().origin_of(origin).space.device;
        let meter = state.meter(device);
        meter.reserved += bytes;
        self.mapping.header().peaks[usize::from(device)]
            .reserved
            .fetch_max(meter.reserved.max(0) as u64, Relaxed);
    }

    #[cold]
    pub(super) fn leave_peak(&self) {
        let mut state = self.state();
        self.is_at_peak.store(false, Relaxed);
        self.describe_peaks(&mut state, false);
        state.meters.iter_mut().for_each(|meter| meter.is_at_peak = false);
    }

    /// Notes what is live on the devices that are at a peak. A leak makes a slightly higher one all the time,
    /// so unless `always`, a rise of under 1/64 waits until enough events have passed to pay for the scan.
    pub(super) fn describe_peaks(&self, state: &mut State, always: bool) {
        for at in 0..state.meters.len() {
            let (now, meter) = (state.now(), &state.meters[at]);
            let index = meter.device.index;
            let peak = self.mapping.header().peaks[usize::from(index)].live.load(Relaxed);
            let is_cheap = now.saturating_sub(meter.device.peak.event) >= state.scan_cost();
            if !meter.is_at_peak || !(always || is_cheap || peak > meter.described + meter.described / 64) {
                continue;
            }
            let mut totals = std::mem::take(&mut state.meters[at].totals);
            state.add_up(&mut totals);
            let (meter, catalog) = (&mut state.meters[at], self.catalog.lock());
            let moment = &mut meter.device.peak;
            (moment.event, moment.millis) = (now, self.millis());
            moment.levels.clear();
            moment.levels.extend(levels(&totals).filter(|level| {
                let space = catalog.origin_of(level.origin).space;
                space.device == index && !space.kind.is_host()
            }));
            drop(catalog);
            (meter.described, meter.totals) = (peak, totals);
            if peak > meter.journaled + meter.journaled / 64 {
                meter.journaled = peak;
                self.journal_device(state, index);
            }
            self.want_peak(state, index, peak);
        }
    }

    /// What the driver says of a device just now.
    pub(crate) fn describe_device(&self, index: u8, name: &str, total_bytes: u64, free_bytes: u64) {
        let mut state = self.state();
        let meter = state.meter(index);
        let other_bytes = total_bytes.saturating_sub(free_bytes).saturating_sub(meter.reserved.max(0) as u64);
        let device = &mut meter.device;
        if (device.total_bytes, device.other_bytes) != (Some(total_bytes), Some(other_bytes)) {
            device.name = Some(name.to_owned());
            (device.total_bytes, device.other_bytes) = (Some(total_bytes), Some(other_bytes));
            self.journal_device(&mut state, index);
        }
    }

    fn journal_device(&self, state: &mut State, index: u8) {
        let device = state.meter(index).device.clone();
        self.journal(state, &[Record::Device(std::borrow::Cow::Owned(device))]);
    }

    pub(super) fn devices(&self, state: &State) -> impl Iterator<Item = Device> {
        state.meters.iter().map(|meter| {
            let peaks = &self.mapping.header().peaks[usize::from(meter.device.index)];
            Device {
                peak_live_bytes: peaks.live.load(Relaxed),
                peak_reserved_bytes: peaks.reserved.load(Relaxed),
                ..meter.device.clone()
            }
        })
    }
}
