//! The records that capture files and the shared mapping's journal are made of.
//!
//! Each is a 32-bit length and a MessagePack value. A record refers only to earlier ones, so any prefix of
//! them is a capture.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Problem, walks_1};
use crate::{
    Block, Capture, Chain, Device, Dropped, Event, Excerpt, Frame, Gauge, Incident, Layout, Lives, Mark,
    Module, Origin, Process, Sample, Series, Tensors, Usage, Walk,
};

/// Long tables are split, so that a truncated file loses little of them.
const BATCH: usize = 4096;

#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    // These replace what an earlier record of their kind said.
    Process(Cow<'a, Process>),
    Mapping(Cow<'a, str>),
    Usage(Cow<'a, [Usage]>),
    Layout(Cow<'a, Layout>),
    Holders(Cow<'a, [Walk]>),
    /// What format 1 wrote in place of `Holders`.
    Walks(Vec<walks_1::Walk>),
    Incidents(Cow<'a, [Incident]>),
    Gauges(Cow<'a, [(Gauge, u64)]>),
    Dropped(Dropped),
    Tensors(Cow<'a, Tensors>),
    // These replace the one with the same number.
    Series(u32, Cow<'a, Series>),
    Device(Cow<'a, Device>),
    Lives(Cow<'a, [Lives]>),
    // These add to a table.
    Modules(Cow<'a, [Module]>),
    Frames(Cow<'a, [Frame]>),
    Chains(Cow<'a, [Chain]>),
    Owners(Cow<'a, [String]>),
    Origins(Cow<'a, [Origin]>),
    Sample(u32, Cow<'a, Sample>),
    Mark(Cow<'a, Mark>),
    Blocks(Cow<'a, [Block]>),
    Events(Cow<'a, [Event]>),
    Excerpt(Cow<'a, Excerpt>),
    End,
}

pub fn append(bytes: &mut Vec<u8>, record: &Record<'_>) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    let written = rmp_serde::encode::write(bytes, record);
    match (written, u32::try_from(bytes.len() - start - 4)) {
        (Ok(()), Ok(length)) => bytes[start..start + 4].copy_from_slice(&length.to_le_bytes()),
        _ => bytes.truncate(start),
    }
}

fn append_table<'a, T: Clone>(bytes: &mut Vec<u8>, table: &'a [T], record: fn(Cow<'a, [T]>) -> Record<'a>) {
    for batch in table.chunks(BATCH) {
        append(bytes, &record(batch.into()));
    }
}

/// Adds to the five tables. The entries numbered 0 are never written.
pub fn append_catalog(
    bytes: &mut Vec<u8>,
    modules: &[Module],
    frames: &[Frame],
    chains: &[Chain],
    owners: &[String],
    origins: &[Origin],
) {
    append_table(bytes, modules, Record::Modules);
    append_table(bytes, frames, Record::Frames);
    append_table(bytes, chains, Record::Chains);
    append_table(bytes, owners, Record::Owners);
    append_table(bytes, origins, Record::Origins);
}

pub fn append_capture(bytes: &mut Vec<u8>, capture: &Capture, mapping: Option<&str>) {
    fn after_zero<T>(table: &[T]) -> &[T] {
        table.get(1..).unwrap_or_default()
    }
    append(bytes, &Record::Process(Cow::Borrowed(&capture.process)));
    if let Some(name) = mapping {
        append(bytes, &Record::Mapping(name.into()));
    }
    append(bytes, &Record::Dropped(capture.dropped));
    append(bytes, &Record::Gauges(Cow::Borrowed(&capture.gauges)));
    let (chains, owners) = (after_zero(&capture.chains), after_zero(&capture.owners));
    append_catalog(bytes, &capture.modules, &capture.frames, chains, owners, after_zero(&capture.origins));
    append(bytes, &Record::Usage(Cow::Borrowed(&capture.usage)));
    for device in &capture.devices {
        append(bytes, &Record::Device(Cow::Borrowed(device)));
    }
    if let Some(lives) = &capture.lives {
        append(bytes, &Record::Lives(Cow::Borrowed(lives)));
    }
    for (number, series) in (0..).zip(&capture.series) {
        append(bytes, &Record::Series(number, Cow::Borrowed(series)));
    }
    append(bytes, &Record::Holders(Cow::Borrowed(&capture.walks)));
    append(bytes, &Record::Incidents(Cow::Borrowed(&capture.incidents)));
    for mark in &capture.marks {
        append(bytes, &Record::Mark(Cow::Borrowed(mark)));
    }
    append_table(bytes, &capture.blocks, Record::Blocks);
    if let Some(layout) = &capture.layout {
        append(bytes, &Record::Layout(Cow::Borrowed(layout)));
    }
    append_table(bytes, &capture.events, Record::Events);
    for excerpt in &capture.excerpts {
        append(bytes, &Record::Excerpt(Cow::Borrowed(excerpt)));
    }
    append(bytes, &Record::Tensors(Cow::Borrowed(&capture.tensors)));
    if !capture.truncated {
        append(bytes, &Record::End);
    }
}

/// Builds a capture from records.
pub struct Assembler {
    capture: Capture,
    series: BTreeMap<u32, Series>,
    devices: BTreeMap<u8, Device>,
    lives: Option<BTreeMap<u32, Lives>>,
    pub mapping: Option<String>,
    pub ended: bool,
}

impl Assembler {
    /// Reads up to the first record that is cut short or unreadable.
    pub fn read(bytes: &[u8]) -> Result<Self, Problem> {
        let mut records = records(bytes);
        let Record::Process(process) = records.next().ok_or(Problem::Empty)? else {
            return Err(Problem::Damaged("it does not begin with its process"));
        };
        let mut assembler = Self {
            capture: Capture::new(process.into_owned()),
            series: BTreeMap::new(),
            devices: BTreeMap::new(),
            lives: None,
            mapping: None,
            ended: false,
        };
        records.for_each(|record| assembler.apply(record));
        Ok(assembler)
    }

    fn apply(&mut self, record: Record<'_>) {
        let capture = &mut self.capture;
        match record {
            Record::Process(process) => capture.process = process.into_owned(),
            Record::Mapping(name) => self.mapping = Some(name.into_owned()),
            Record::Usage(usage) => capture.usage = usage.into_owned(),
            Record::Layout(layout) => capture.layout = Some(layout.into_owned()),
            Record::Holders(walks) => capture.walks = walks.into_owned(),
            Record::Walks(walks) => capture.walks = walks.into_iter().map(Walk::from).collect(),
            Record::Incidents(incidents) => capture.incidents = incidents.into_owned(),
            Record::Gauges(gauges) => capture.gauges = gauges.into_owned(),
            Record::Dropped(dropped) => capture.dropped = dropped,
            Record::Tensors(tensors) => capture.tensors = tensors.into_owned(),
            Record::Series(number, series) => drop(self.series.insert(number, series.into_owned())),
            Record::Device(device) => drop(self.devices.insert(device.index, device.into_owned())),
            Record::Lives(lives) => {
                let lives = lives.into_owned().into_iter().map(|lives| (lives.origin.0, lives));
                self.lives.get_or_insert_default().extend(lives);
            }
            Record::Modules(modules) => capture.modules.extend(modules.into_owned()),
            Record::Frames(frames) => capture.frames.extend(frames.into_owned()),
            Record::Chains(chains) => capture.chains.extend(chains.into_owned()),
            Record::Owners(owners) => capture.owners.extend(owners.into_owned()),
            Record::Origins(origins) => capture.origins.extend_from_slice(&origins),
            Record::Sample(number, sample) => {
                if let Some(series) = self.series.get_mut(&number) {
                    series.samples.push(sample.into_owned());
                }
            }
            Record::Mark(mark) => capture.marks.push(mark.into_owned()),
            Record::Blocks(blocks) => capture.blocks.extend_from_slice(&blocks),
            Record::Events(events) => capture.events.extend_from_slice(&events),
            Record::Excerpt(excerpt) => capture.excerpts.push(excerpt.into_owned()),
            Record::End => self.ended = true,
        }
    }

    pub fn finish(mut self) -> Capture {
        self.capture.series = self.series.into_values().filter(|series| !series.samples.is_empty()).collect();
        self.capture.devices = self.devices.into_values().collect();
        self.capture.lives = self.lives.map(|lives| lives.into_values().collect());
        self.capture
    }
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'static>> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        let mut reader = rmp_serde::Deserializer::from_read_ref(body);
        reader.set_max_depth(32);
        Record::deserialize(&mut reader).ok()
    })
}
