"""`cuda.bindings.runtime`, on host memory. A stream does its work only when it is waited for."""
# ruff: noqa: N802, N803, N801, N815, N816

import ctypes
import enum
import types

cudaStreamNonBlocking = 1


class cudaError_t(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorMemoryAllocation = 2
    cudaErrorNoDevice = 100
    cudaErrorLaunchFailure = 719
    cudaErrorStreamCaptureUnsupported = 900
    cudaErrorStreamCaptureInvalidated = 901


class cudaMemcpyKind(enum.IntEnum):
    cudaMemcpyHostToDevice = 1
    cudaMemcpyDeviceToHost = 2


class cudaStreamCaptureMode(enum.IntEnum):
    cudaStreamCaptureModeThreadLocal = 1


_OK = cudaError_t.cudaSuccess
state = types.SimpleNamespace()


def reset():
    state.gpu = b"Orin"
    state.minor = 7  # of its compute capability
    state.fails = None
    state.memory = {}  # the GPU's, by address
    state.pinned = {}
    state.streams = []
    state.capturing = set()
    state.uploads = []  # their sizes
    state.pageable_copies = 0
    state.launches = 0  # of CUDA graphs


def cudaGetDeviceProperties(device):
    if state.gpu is None:
        return cudaError_t.cudaErrorNoDevice, None
    return _OK, types.SimpleNamespace(name=state.gpu, major=8, minor=state.minor)


def cudaGetLastError():
    return (_OK,)


def cudaDeviceGetStreamPriorityRange():
    return _OK, 0, -5


def cudaStreamCreateWithPriority(flags, priority):
    state.streams.append([])
    return _OK, len(state.streams) - 1


def cudaStreamDestroy(stream):
    return (_OK,)


def cudaStreamSynchronize(stream):
    if stream in state.capturing:
        return (cudaError_t.cudaErrorStreamCaptureUnsupported,)
    while state.streams[stream]:
        state.streams[stream].pop(0)()
    return (_OK,)


def cudaMalloc(size):
    return _OK, _allocate(size, state.memory)


def cudaFree(devPtr):
    state.memory.pop(devPtr, None)
    return (_OK,)


def cudaMallocHost(size):
    if state.fails == "pin":
        return cudaError_t.cudaErrorMemoryAllocation, None
    return _OK, _allocate(size, state.pinned)


def cudaFreeHost(ptr):
    state.pinned.pop(ptr, None)
    return (_OK,)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    is_upload = kind == cudaMemcpyKind.cudaMemcpyHostToDevice
    on_gpu, on_host = (dst, src) if is_upload else (src, dst)
    assert count <= len(state.memory[on_gpu])
    if on_host not in state.pinned:
        state.pageable_copies += 1
    if is_upload:
        state.uploads.append(count)
    state.streams[stream].append(lambda: ctypes.memmove(dst, src, count))
    return (_OK,)


def cudaStreamBeginCapture(stream, mode):
    assert not state.streams[stream]
    state.capturing.add(stream)
    return (_OK,)


def cudaStreamEndCapture(stream):
    state.capturing.remove(stream)
    recorded = state.streams[stream]
    state.streams[stream] = []
    if state.fails == "capture":
        return cudaError_t.cudaErrorStreamCaptureInvalidated, None
    return _OK, [] if state.fails == "empty capture" else recorded


def cudaGraphInstantiate(graph, flags):
    if state.fails == "instantiate":
        return cudaError_t.cudaErrorMemoryAllocation, None
    return _OK, list(graph)


def cudaGraphLaunch(graphExec, stream):
    if state.fails == "launch":
        return (cudaError_t.cudaErrorLaunchFailure,)
    state.launches += 1
    state.streams[stream].extend(graphExec)
    return (_OK,)


def cudaGraphDestroy(graph):
    graph.clear()
    return (_OK,)


def cudaGraphExecDestroy(graphExec):
    graphExec.clear()
    return (_OK,)


def _allocate(size, blocks):
    block = ctypes.create_string_buffer(b"\xff" * size, size)  # NaN, until it is written
    blocks[ctypes.addressof(block)] = block
    return ctypes.addressof(block)
