//! Stream capture, and the calls that it forbids.

use std::collections::BTreeMap;

use super::Work;
use super::clock::{Clock, Stamp};
use super::graph::Graph;
use super::order::Blocking;
use super::stream::{self, Stream};
use crate::abi::*;
use crate::gpu::{self, Gpu};
use crate::handles::next_id;
use crate::thread;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    fn from_code(code: u32) -> Result<Self> {
        [Self::Global, Self::ThreadLocal, Self::Relaxed].get(code as usize).copied().ok_or(INVALID_VALUE)
    }
}

pub struct Capture {
    pub context: u64,
    pub origin: u64,
    thread: u64,
    mode: Mode,
    graph: u64,
    /// Whether the program made the graph, and so keeps it if the capture fails.
    borrowed_graph: bool,
    ruined: bool,
    /// For each stream in the capture, the nodes that its next one comes after.
    streams: BTreeMap<u64, Clock>,
}

impl Gpu {
    fn member_of(&self, stream: u64) -> Option<u64> {
        self.captures.iter().find(|(_, capture)| capture.streams.contains_key(&stream)).map(|(id, _)| *id)
    }

    /// The captures that work on this stream would implicitly synchronise with. Only the legacy stream has
    /// any.
    fn implicit_captures(&self, stream: Stream) -> Vec<u64> {
        let context =
            self.contexts.get(&stream.context.id()).filter(|context| context.legacy_stream == stream.id);
        context
            .iter()
            .flat_map(|context| &context.blocking_streams)
            .filter_map(|id| self.member_of(*id))
            .collect()
    }

    /// The capture that work on this stream goes into.
    pub fn capture_of(&mut self, stream: Stream) -> Result<Option<u64>> {
        if self.captures.is_empty() {
            return Ok(None);
        }
        self.invalidate_all(self.implicit_captures(stream), STREAM_CAPTURE_IMPLICIT)?;
        Ok(self.member_of(stream.id))
    }

    pub fn invalidate(&mut self, capture: u64, error: Error) -> Error {
        self.captures.entry(capture).and_modify(|capture| capture.ruined = true);
        error
    }

    fn invalidate_all(&mut self, captures: Vec<u64>, error: Error) -> Result {
        for capture in &captures {
            self.invalidate(*capture, error);
        }
        require(captures.is_empty(), error)
    }

    fn forbid_during(&mut self, conflicts: impl Fn(&Capture) -> bool) -> Result {
        let captures = self.captures.iter().filter(|(_, capture)| conflicts(capture)).map(|(id, _)| *id);
        self.invalidate_all(captures.collect(), STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Checks a call that is unsafe during capture, such as `cuMemAlloc`.
    pub fn forbid_unsafe_call(&mut self) -> Result {
        let (caller, mode) = (thread::id(), thread::with(|thread| thread.capture_mode.get()));
        self.forbid_during(|capture| {
            let own = capture.thread == caller && capture.mode != Mode::Relaxed;
            mode != Mode::Relaxed && (own || mode == Mode::Global && capture.mode == Mode::Global)
        })
    }

    /// Checks a call that covers a whole context, which no capture mode allows.
    pub fn forbid_while_context_captures(&mut self, context: u64) -> Result {
        let covered = self.captures.iter().filter(|(_, capture)| self.is_within(capture.context, context));
        self.invalidate_all(covered.map(|(id, _)| *id).collect(), STREAM_CAPTURE_UNSUPPORTED)
    }

    pub fn forbid_waiting_for(&mut self, stream: Stream) -> Result {
        match self.capture_of(stream)? {
            Some(capture) => Err(self.invalidate(capture, STREAM_CAPTURE_UNSUPPORTED)),
            None => self.forbid_unsafe_call(),
        }
    }

    fn sound(&mut self, capture: u64) -> Result<&mut Capture> {
        // An event can outlive the capture that it was recorded in.
        let capture = self.captures.get_mut(&capture).ok_or(INVALID_VALUE)?;
        require(!capture.ruined, STREAM_CAPTURE_INVALIDATED).map(|()| capture)
    }

    pub fn captured_so_far(&mut self, capture: u64, stream: Stream) -> Result<Clock> {
        Ok(self.sound(capture)?.streams[&stream.id].clone())
    }

    pub fn join_capture(&mut self, capture: u64, stream: Stream, after: &Clock) -> Result {
        if self.timelines.get(&stream.id).is_some_and(|timeline| timeline.blocking == Blocking::Legacy) {
            return Err(self.invalidate(capture, STREAM_CAPTURE_IMPLICIT));
        }
        self.sound(capture).map(|capture| capture.streams.entry(stream.id).or_default().join(after))
    }

    pub fn add_node(&mut self, capture: u64, stream: Stream, work: Work) -> Result {
        let capture = self.sound(capture)?;
        capture.streams.entry(stream.id).or_default().add(Stamp { stream: stream.id, tick: next_id() });
        let graph = capture.graph;
        self.graphs.get_mut(&graph).map(|graph| graph.nodes.push(work)).ok_or(INVALID_VALUE)
    }
}

fn begin(handle: usize, mode: Mode, into: Option<u64>) -> Result {
    let stream = stream::usable(handle)?;
    require(stream.id != stream.context.legacy_stream(), STREAM_CAPTURE_UNSUPPORTED)?;
    gpu::start_tracking();
    let mut gpu = gpu::lock();
    require(gpu.member_of(stream.id).is_none(), ILLEGAL_STATE)?;
    let graph = match into {
        Some(graph) => gpu.graph(graph, false).map(|_| graph)?,
        None => gpu.add_graph(Graph::default()),
    };
    let capture = Capture {
        context: stream.context.id(),
        origin: stream.id,
        thread: thread::id(),
        mode,
        graph,
        borrowed_graph: into.is_some(),
        ruined: false,
        streams: BTreeMap::from([(stream.id, Clock::default())]),
    };
    gpu.captures.insert(next_id(), capture);
    Ok(())
}

fn end(stream: Stream) -> Result<u64> {
    let mut gpu = gpu::lock();
    let id = gpu.member_of(stream.id).ok_or(ILLEGAL_STATE)?;
    if gpu.captures[&id].origin != stream.id {
        return Err(gpu.invalidate(id, STREAM_CAPTURE_UNMATCHED));
    }
    let capture = gpu.captures.remove(&id).ok_or(ILLEGAL_STATE)?;
    let joined = |clock: &Clock| clock.0.iter().all(|node| capture.streams[&stream.id].covers(*node));
    let outcome =
        require(capture.mode == Mode::Relaxed || capture.thread == thread::id(), STREAM_CAPTURE_WRONG_THREAD)
            .and(require(!capture.ruined, STREAM_CAPTURE_INVALIDATED))
            .and(require(capture.streams.values().all(joined), STREAM_CAPTURE_UNJOINED));
    if outcome.is_err() && !capture.borrowed_graph {
        gpu.graphs.remove(&capture.graph);
    }
    outcome.map(|()| capture.graph)
}

/// A `CUstreamCaptureStatus`, and the ids of the capture and its graph.
#[inline]
fn status(handle: usize) -> Result<(u32, u64, u64)> {
    let stream = stream::resolve(handle)?;
    if !gpu::tracking() {
        return Ok((0, 0, 0));
    }
    let gpu = gpu::lock();
    // Contract 6.5: this query does not invalidate a capture.
    require(gpu.captures.is_empty() || gpu.implicit_captures(stream).is_empty(), STREAM_CAPTURE_IMPLICIT)?;
    Ok(gpu.member_of(stream.id).map_or((0, 0, 0), |id| {
        let capture = &gpu.captures[&id];
        (if capture.ruined { 2 } else { 1 }, id, capture.graph)
    }))
}

fn describe_capture(
    handle: usize,
    state: Out<u32>,
    id: Out<u64>,
    graph: Option<Out<u64>>,
    lists: &[Out<usize>],
) -> Result {
    let status = status(handle)?;
    id.set_if_wanted(status.1);
    graph.inspect(|graph| graph.set_if_wanted(status.2));
    // Nodes run in the order of their capture, so no dependencies are kept.
    lists.iter().for_each(|list| list.set_if_wanted(0));
    state.set(status.0)
}

entry_points! {
    fn cuStreamBeginCapture / cuStreamBeginCapture_ptsz @10000 (stream: usize) {
        begin(stream, Mode::Global, None)
    }
    fn cuStreamBeginCapture_v2 / cuStreamBeginCapture_v2_ptsz @10010 (stream: usize, mode: u32) {
        begin(stream, Mode::from_code(mode)?, None)
    }
    fn cuStreamBeginCaptureToGraph / cuStreamBeginCaptureToGraph_ptsz @12030 (
        stream: usize, graph: u64, _after: usize, _edges: usize, _count: usize, mode: u32,
    ) {
        begin(stream, Mode::from_code(mode)?, Some(graph))
    }
    // The new nodes replace the old. They are not compared with them, so the callback is never called.
    fn cuStreamBeginRecaptureToGraph / cuStreamBeginRecaptureToGraph_ptsz @13030 (
        stream: usize, mode: u32, graph: u64, _on_mismatch: usize, _data: usize,
    ) {
        begin(stream, Mode::from_code(mode)?, Some(graph))?;
        gpu::lock().graphs.entry(graph).and_modify(|graph| graph.nodes.clear());
        Ok(())
    }
    fn cuStreamEndCapture / cuStreamEndCapture_ptsz @10000 (stream: usize, out: Out<u64>) {
        out.set_if_wanted(0);
        end(stream::resolve(stream)?).map(|graph| out.set_if_wanted(graph))
    }
    #[Hot]
    fn cuStreamIsCapturing / cuStreamIsCapturing_ptsz @10000 (stream: usize, out: Out<u32>) {
        out.set(status(stream)?.0)
    }
    #[Hot]
    fn cuStreamGetCaptureInfo / cuStreamGetCaptureInfo_ptsz @10010 (
        stream: usize, state: Out<u32>, id: Out<u64>,
    ) {
        describe_capture(stream, state, id, None, &[])
    }
    #[Hot]
    fn cuStreamGetCaptureInfo_v2 / cuStreamGetCaptureInfo_v2_ptsz @11030 (
        stream: usize, state: Out<u32>, id: Out<u64>, graph: Out<u64>, after: Out<usize>, count: Out<usize>,
    ) {
        describe_capture(stream, state, id, Some(graph), &[after, count])
    }
    #[Hot]
    fn cuStreamGetCaptureInfo_v3 / cuStreamGetCaptureInfo_v3_ptsz @12030 (
        stream: usize, state: Out<u32>, id: Out<u64>, graph: Out<u64>, after: Out<usize>, edges: Out<usize>,
        count: Out<usize>,
    ) {
        describe_capture(stream, state, id, Some(graph), &[after, edges, count])
    }
    #[Hot]
    fn cuThreadExchangeStreamCaptureMode @10010 (mode: Out<u32>) {
        let wanted = Mode::from_code(mode.get()?)?;
        mode.set(thread::with(|thread| thread.capture_mode.replace(wanted)) as u32)
    }
}
