//! Graphs, made by capturing one stream. Each node keeps the arguments that it was captured with.

use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{
    CUgraphExecUpdateResult, CUgraphExecUpdateResultInfo, CUstreamCaptureMode,
};

use super::in_context;
use crate::world::{Capture, Handle};
use crate::{complain, require};

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: CUstreamCaptureMode) -> CUresult {
    in_context("cuStreamBeginCapture", |world, _| {
        let is_local = mode == CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        require!(is_local, CUDA_ERROR_NOT_SUPPORTED, "only thread-local capture is simulated");
        require!(stream > 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "that is the legacy stream");
        let stream = world.stream(stream)?;
        let capture = &mut world.stream_mut(stream).capture;
        require!(capture.is_none(), CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing");
        *capture = Some(Capture { thread: std::thread::current().id(), nodes: Some(Vec::new()) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: &mut Handle) -> CUresult {
    in_context("cuStreamEndCapture", |world, device| {
        *graph = 0;
        let stream = world.stream(stream)?;
        let Some(Capture { thread, nodes }) = world.stream_mut(stream).capture.take() else {
            return Err(complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing"));
        };
        let is_same = thread == std::thread::current().id();
        require!(is_same, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began it");
        let invalidated = || complain(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a call broke a rule");
        let nodes = nodes.ok_or_else(invalidated)?;
        *graph = world.new_handle();
        world.objects.graphs.insert(*graph, device, nodes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    made: &mut Handle,
    graph: Handle,
    flags: u64,
) -> CUresult {
    in_context("cuGraphInstantiate", |world, device| {
        require!(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "no flag is simulated");
        let nodes = world.objects.graphs.get(graph, device)?.clone();
        *made = world.new_handle();
        world.objects.executable_graphs.insert(*made, device, nodes);
        Ok(())
    })
}

/// Launches that are under way keep the old nodes.
#[unsafe(no_mangle)]
extern "C" fn cuGraphExecUpdate_v2(
    executable: Handle,
    graph: Handle,
    info: &mut CUgraphExecUpdateResultInfo,
) -> CUresult {
    in_context("cuGraphExecUpdate", |world, device| {
        let new = world.objects.graphs.get(graph, device)?.clone();
        let old = world.objects.executable_graphs.get(executable, device)?;
        if !old.iter().map(|node| node.what).eq(new.iter().map(|node| node.what)) {
            info.result = CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
            return Err(complain(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the topology differs"));
        }
        (*old, info.result) = (new, CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_SUCCESS);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> CUresult {
    in_context("cuGraphLaunch", |world, device| {
        world.live_stream(stream)?;
        let nodes = world.objects.executable_graphs.get(executable, device)?.clone();
        nodes.into_iter().try_for_each(|node| world.submit(stream, node))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> CUresult {
    in_context("cuGraphDestroy", |world, device| {
        world.objects.graphs.remove(graph, device).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> CUresult {
    in_context("cuGraphExecDestroy", |world, device| {
        world.objects.executable_graphs.remove(executable, device).map(drop)
    })
}
