//! Streams, events, capture and graphs.

use crate::driver::{IpcHandle, Raw};
use crate::{Out, give};

runtime! {
    fn cudaStreamCreate(out: Raw) |driver: in_context| driver.cuStreamCreateWithPriority(out, 0, 0);
    fn cudaStreamCreateWithFlags(out: Raw, flags: u32)
        |driver: in_context| driver.cuStreamCreateWithPriority(out, flags, 0);
    fn cudaEventCreate(out: Raw) |driver: in_context| driver.cuEventCreate(out, 0);

    // One function, under its names in CUDA 13 and 12.
    fn cudaStreamGetCaptureInfo / cudaStreamGetCaptureInfo_ptsz(
        stream: Raw, state: Raw, id: Raw, graph: Raw, after: Raw, edges: Out<Raw>, count: Raw,
    ) |driver: in_context| {
        driver.cuStreamGetCaptureInfo(stream, state, id, graph, after, count).and(give(edges, 0))
    };
    fn cudaStreamGetCaptureInfo_v3 / cudaStreamGetCaptureInfo_v3_ptsz(
        stream: Raw, state: Raw, id: Raw, graph: Raw, after: Raw, edges: Out<Raw>, count: Raw,
    ) |driver: in_context| {
        driver.cuStreamGetCaptureInfo(stream, state, id, graph, after, count).and(give(edges, 0))
    };
}

forward! {
    in_context {
        cudaStreamCreateWithPriority => cuStreamCreateWithPriority(out: Raw, flags: u32, priority: i32);
        cudaStreamGetId / cudaStreamGetId_ptsz => cuStreamGetId(stream: Raw, out: Raw);
        cudaStreamGetFlags / cudaStreamGetFlags_ptsz => cuStreamGetFlags(stream: Raw, out: Raw);
        cudaStreamGetPriority / cudaStreamGetPriority_ptsz => cuStreamGetPriority(stream: Raw, out: Raw);
        cudaStreamSynchronize / cudaStreamSynchronize_ptsz => cuStreamSynchronize(stream: Raw);
        cudaStreamQuery / cudaStreamQuery_ptsz => cuStreamQuery(stream: Raw);
        cudaStreamWaitEvent / cudaStreamWaitEvent_ptsz =>
            cuStreamWaitEvent(stream: Raw, event: Raw, flags: u32);
        cudaStreamAddCallback / cudaStreamAddCallback_ptsz =>
            cuStreamAddCallback(stream: Raw, function: Raw, data: Raw, flags: u32);
        cudaLaunchHostFunc / cudaLaunchHostFunc_ptsz =>
            cuLaunchHostFunc(stream: Raw, function: Raw, data: Raw);

        cudaEventCreateWithFlags => cuEventCreate(out: Raw, flags: u32);
        cudaEventRecord / cudaEventRecord_ptsz => cuEventRecord(event: Raw, stream: Raw);
        cudaEventRecordWithFlags / cudaEventRecordWithFlags_ptsz =>
            cuEventRecordWithFlags(event: Raw, stream: Raw, flags: u32);
        cudaIpcOpenEventHandle => cuIpcOpenEventHandle(out: Raw, handle: IpcHandle);

        cudaStreamBeginCapture / cudaStreamBeginCapture_ptsz => cuStreamBeginCapture(stream: Raw, mode: u32);
        cudaStreamBeginCaptureToGraph / cudaStreamBeginCaptureToGraph_ptsz =>
            cuStreamBeginCaptureToGraph(stream: Raw, graph: Raw, after: Raw, edges: Raw, count: usize, mode: u32);
        cudaStreamEndCapture / cudaStreamEndCapture_ptsz => cuStreamEndCapture(stream: Raw, out: Raw);
        cudaStreamIsCapturing / cudaStreamIsCapturing_ptsz => cuStreamIsCapturing(stream: Raw, out: Raw);
        cudaStreamGetCaptureInfo_v2 / cudaStreamGetCaptureInfo_v2_ptsz =>
            cuStreamGetCaptureInfo(stream: Raw, state: Raw, id: Raw, graph: Raw, after: Raw, count: Raw);
        cudaGraphLaunch / cudaGraphLaunch_ptsz => cuGraphLaunch(graph: Raw, stream: Raw);
    }
    initialised {
        cudaStreamDestroy => cuStreamDestroy(stream: Raw);
        cudaEventDestroy => cuEventDestroy(event: Raw);
        cudaEventQuery => cuEventQuery(event: Raw);
        cudaEventSynchronize => cuEventSynchronize(event: Raw);
        cudaEventElapsedTime => cuEventElapsedTime(out: Raw, start: Raw, end: Raw);
        cudaIpcGetEventHandle => cuIpcGetEventHandle(out: Raw, event: Raw);
        cudaThreadExchangeStreamCaptureMode => cuThreadExchangeStreamCaptureMode(mode: Raw);
        cudaGraphCreate => cuGraphCreate(out: Raw, flags: u32);
        cudaGraphDestroy => cuGraphDestroy(graph: Raw);
        cudaGraphGetNodes => cuGraphGetNodes(graph: Raw, nodes: Raw, count: Raw);
        cudaGraphInstantiate => cuGraphInstantiateWithFlags(out: Raw, graph: Raw, flags: u64);
        cudaGraphInstantiateWithFlags => cuGraphInstantiateWithFlags(out: Raw, graph: Raw, flags: u64);
        cudaGraphExecDestroy => cuGraphExecDestroy(graph: Raw);
        cudaGraphDebugDotPrint => cuGraphDebugDotPrint(graph: Raw, path: Raw, flags: u32);
    }
}
