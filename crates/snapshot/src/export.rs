//! Writes a capture as a snapshot, for PyTorch's viewer and `_memory_viz.py`.

use rustc_hash::FxHashMap;

use super::pickle;
use super::rewind::{DeviceState, Segment, device_state};
use vramtrace_capture::Capture;
use vramtrace_capture::{
    Block, ChainId, Event, FrameId, Holder, Holding, Incident, OriginId, OutOfMemory, Place, total,
};

/// Our own keys in `allocator_settings`, which viewers display unchanged.
pub(super) const SIMULATED: &str = "vramtrace_simulated_gpu";
pub(super) const TRUNCATED: &str = "vramtrace_capture_truncated";

#[derive(PartialEq, Eq, Hash)]
enum Shared {
    Stack(OriginId),
    Call(FrameId, usize),
}

type Writer = pickle::Writer<Shared>;

pub fn export(capture: &Capture) -> Vec<u8> {
    let on_devices = capture.origins.iter().map(|origin| origin.space.device);
    let devices: Vec<_> =
        (0..=on_devices.max().unwrap_or(0)).map(|it| (it, device_state(capture, it))).collect();
    let segments: Vec<_> =
        devices.iter().flat_map(|(device, state)| state.segments.iter().map(|it| (*device, it))).collect();
    let exporter = Exporter { capture, holders: holders(capture) };

    let mut out = Writer::new();
    out.dict(|out| {
        out.text("segments")
            .list(&segments, |out, (device, segment)| exporter.segment(out, *device, segment));
        out.text("device_traces").list(&devices, |out, (device, state)| exporter.trace(out, *device, state));
        out.text("external_annotations").list::<()>(&[], |_, ()| {});
        out.text("allocator_settings").dict(|out| {
            out.text(SIMULATED).flag(capture.process.simulated).text(TRUNCATED).flag(capture.truncated);
        });
    });
    out.finish()
}

/// Names the holders of each origin: its largest, and any others that keep the same blocks. Only the last
/// walk that saw the origin is used, since an earlier one may name a variable that has been deleted.
fn holders(capture: &Capture) -> FxHashMap<OriginId, String> {
    let mut latest = FxHashMap::<OriginId, &Holding>::default();
    for walk in &capture.walks {
        let mut holdings: Vec<_> = walk.holdings.iter().collect();
        holdings.sort_by_key(|it| (it.holder.is_some(), it.bytes));
        latest.extend(holdings.into_iter().map(|it| (it.origin, it)));
    }
    let names = |holding: &Holding| {
        let paths = [holding.holder.as_ref()?].into_iter().chain(&holding.also);
        Some(paths.map(Holder::to_string).collect::<Vec<_>>().join(" and "))
    };
    latest.into_iter().filter_map(|(origin, holding)| Some((origin, names(holding)?))).collect()
}

struct Exporter<'a> {
    capture: &'a Capture,
    holders: FxHashMap<OriginId, String>,
}

enum Entry<'a> {
    Event(&'static str, &'a Event),
    OutOfMemory(&'a OutOfMemory),
}

impl Exporter<'_> {
    fn segment(&self, out: &mut Writer, device: u8, segment: &Segment) {
        // Viewers place blocks by adding up sizes, so the gaps are blocks too.
        let (mut tiles, mut next) = (Vec::new(), segment.range.start);
        let gap = |address, end| {
            (address < end).then(|| Block { address, size: end - address, ..Block::default() })
        };
        for block in &segment.blocks {
            tiles.extend(gap(next, block.address).into_iter().chain([*block]));
            next = block.address.saturating_add(block.size);
        }
        tiles.extend(gap(next, segment.range.end));
        let size = segment.range.end - segment.range.start;
        let live = total(segment.blocks.iter().map(|block| block.size));

        out.dict(|out| {
            out.text("device").number(device.into()).text("address").number(segment.range.start);
            out.text("total_size").number(size).text("stream").number(0);
            for key in ["allocated_size", "active_size", "requested_size"] {
                out.text(key).number(live);
            }
            out.text("segment_type").text(if size <= 2 << 20 { "small" } else { "large" });
            out.text("segment_pool_id").pair(0, 0).text("is_expandable").flag(segment.is_expandable);
            self.origin(out, OriginId::NONE);
            out.text("blocks").list(&tiles, |out, block| {
                out.dict(|out| {
                    let state = if block.origin == OriginId::NONE { "inactive" } else { "active_allocated" };
                    out.text("address").number(block.address).text("state").text(state);
                    out.text("size").number(block.size).text("requested_size").number(block.size);
                    self.origin(out, block.origin);
                });
            });
        });
    }

    fn trace(&self, out: &mut Writer, device: u8, state: &DeviceState) {
        let mut entries: Vec<_> =
            state.trace.iter().map(|(action, event)| Entry::Event(action, event)).collect();
        for incident in self.capture.incidents.iter().rev() {
            if let Incident::OutOfMemory(failure) = incident
                && self.capture.origin(failure.origin).space.device == device
            {
                let place = state.trace.partition_point(|(_, event)| event.event <= failure.moment.event);
                // A failure from before the trace began is left out, since it would be shown with another
                // moment's blocks.
                if place > 0 || failure.moment.event == 0 {
                    entries.insert(place, Entry::OutOfMemory(failure));
                }
            }
        }
        out.list(&entries, |out, entry| {
            out.dict(|out| {
                let (event, size, stream, origin) = match entry {
                    Entry::Event(action, event) => {
                        out.text("action").text(action).text("addr").number(event.address);
                        // The viewer joins mapped ranges only within one stream.
                        let stream = if action.starts_with("segment") { 0 } else { event.stream };
                        (event.event, event.size, stream, event.origin)
                    }
                    Entry::OutOfMemory(failure) => {
                        out.text("action").text("oom");
                        out.text("device_free").number(failure.device_free_bytes.unwrap_or(0));
                        (failure.moment.event, failure.requested_bytes, 0, failure.origin)
                    }
                };
                out.text("size").number(size).text("stream").number(stream);
                out.text("time_us").number(self.unix_micros(event));
                self.origin(out, origin);
            });
        });
    }

    /// Events are not timed, so they are spread evenly over the run.
    fn unix_micros(&self, event: u64) -> u64 {
        let process = &self.capture.process;
        let share = event as f64 / process.events.max(1) as f64;
        process
            .began_unix_millis
            .saturating_mul(1000)
            .saturating_add((process.millis as f64 * share * 1e3) as u64)
    }

    fn origin(&self, out: &mut Writer, id: OriginId) {
        let (capture, origin) = (self.capture, self.capture.origin(id));
        if let Some(holder) = capture.owner(origin.owner).or(self.holders.get(&id).map(String::as_str)) {
            out.text("user_metadata").text(holder);
        }
        out.text("frames").shared(Shared::Stack(id), |out| {
            let backward = origin.backward.iter().flat_map(|backward| [backward.forward, backward.caller]);
            let python = [origin.python].into_iter().chain(backward).find(|&chain| chain != ChainId::NONE);
            let frames = [origin.native]
                .into_iter()
                .chain(python)
                .flat_map(|it| &capture.chains[it.0 as usize].frames);
            let calls: Vec<_> = frames
                .flat_map(|&id| (0..capture.frame(id).calls.len().max(1)).map(move |it| (id, it)))
                .collect();
            out.list(&calls, |out, &(id, index)| {
                out.shared(Shared::Call(id, index), |out| self.call(out, id, index))
            });
        });
    }

    fn call(&self, out: &mut Writer, id: FrameId, index: usize) {
        let frame = self.capture.frame(id);
        let call = frame.calls.get(index);
        let module = match frame.place {
            Place::Native { module, .. } => Some(self.capture.modules[module.0 as usize].path.as_str()),
            _ => None,
        };
        out.dict(|out| {
            out.text("filename").text(call.and_then(|call| call.file.as_deref()).or(module).unwrap_or("??"));
            out.text("name").text(call.map_or("??", |call| &call.function));
            out.text("line").number(call.and_then(|call| call.line).unwrap_or(0).into());
        });
    }
}
