//! Graphs made by capture. A launch runs their nodes on one stream, in the order of their capture.

use std::ffi::c_char;

use super::Work;
use super::stream::{self, Stream};
use crate::abi::*;
use crate::gpu::{self, Gpu};
use crate::handles::next_id;

const AUTO_FREE_ON_LAUNCH: u64 = 1;

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Work>,
    executable: bool,
    flags: u64,
}

impl Gpu {
    pub fn add_graph(&mut self, graph: Graph) -> u64 {
        let id = next_id();
        self.graphs.insert(id, graph);
        id
    }

    pub fn graph(&self, handle: u64, executable: bool) -> Result<&Graph> {
        self.graphs.get(&handle).filter(|graph| graph.executable == executable).ok_or(INVALID_VALUE)
    }

    fn launch(&mut self, handle: u64, stream: Stream) -> Result {
        let Graph { nodes, flags, .. } = self.graph(handle, true)?.clone();
        // What the last launch allocated must be freed before its addresses are used again.
        for node in &nodes {
            if let Work::Allocate(allocation) = node
                && self.memory.regions.contains_key(&allocation.backing.address)
            {
                require(flags & AUTO_FREE_ON_LAUNCH != 0, INVALID_VALUE)?;
                self.submit(stream, Work::Free(allocation.backing.address))?;
            }
        }
        self.memory.provide_for(&nodes)?;
        nodes.into_iter().try_for_each(|node| self.submit(stream, node))
    }
}

fn instantiate(out: Out<u64>, graph: u64, flags: u64) -> Result {
    out.check()?;
    let mut gpu = gpu::lock();
    let nodes = gpu.graph(graph, false)?.nodes.clone();
    out.set(gpu.add_graph(Graph { nodes, executable: true, flags }))
}

fn destroy(handle: u64, executable: bool) -> Result {
    let mut gpu = gpu::lock();
    gpu.graph(handle, executable)?;
    gpu.graphs.remove(&handle);
    Ok(())
}

entry_points! {
    fn cuGraphCreate @10000 (out: Out<u64>, _flags: u32) {
        out.check()?;
        out.set(gpu::lock().add_graph(Graph::default()))
    }
    fn cuGraphDestroy @10000 (graph: u64) { destroy(graph, false) }
    fn cuGraphExecDestroy @10000 (graph: u64) { destroy(graph, true) }
    fn cuGraphInstantiate_v2 @11000 (out: Out<u64>, graph: u64, _bad_node: usize, _log: usize, _room: usize) {
        instantiate(out, graph, 0)
    }
    fn cuGraphInstantiateWithFlags @11040 (out: Out<u64>, graph: u64, flags: u64) {
        instantiate(out, graph, flags)
    }
    fn cuGraphUpload / cuGraphUpload_ptsz @11010 (graph: u64, stream: usize) {
        stream::usable(stream)?;
        gpu::lock().graph(graph, true).map(drop)
    }
    fn cuGraphLaunch / cuGraphLaunch_ptsz @10000 (graph: u64, stream: usize) {
        let stream = stream::usable(stream)?;
        gpu::lock().launch(graph, stream)
    }
    fn cuGraphGetNodes @10000 (graph: u64, nodes: Out<u64>, count: Out<usize>) {
        let total = gpu::lock().graph(graph, false)?.nodes.len();
        if nodes.check().is_err() {
            return count.set(total);
        }
        let room = count.get()?;
        let node = |index: usize| if index < total { graph << 32 | index as u64 } else { 0 };
        (0..room).try_for_each(|index| nodes.set_at(index, node(index)))?;
        count.set(total.min(room))
    }
    fn cuGraphDebugDotPrint @11030 (_graph: u64, _path: In<c_char>, _flags: u32) { Err(NOT_SUPPORTED) }
}
