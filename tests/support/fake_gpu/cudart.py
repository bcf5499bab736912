"""`cuda.bindings.runtime`, on host memory. A stream does its work only when it is waited for."""
# ruff: noqa: N802, N803, N801, N815, N816

import ctypes
import enum
import types

cudaStreamNonBlocking = 1


class cudaError_t(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorNoDevice = 100


class cudaMemcpyKind(enum.IntEnum):
    cudaMemcpyHostToDevice = 1
    cudaMemcpyDeviceToHost = 2


_OK = cudaError_t.cudaSuccess
state = types.SimpleNamespace()


def reset():
    state.gpu, state.memory, state.streams, state.uploads = b"Orin", {}, [], []


def cudaGetDeviceProperties(device):
    if state.gpu is None:
        return cudaError_t.cudaErrorNoDevice, None
    return _OK, types.SimpleNamespace(name=state.gpu, major=8, minor=7)


def cudaDeviceGetStreamPriorityRange():
    return _OK, 0, -5


def cudaStreamCreateWithPriority(flags, priority):
    state.streams.append([])
    return _OK, len(state.streams) - 1


def cudaStreamDestroy(stream):
    return (_OK,)


def cudaStreamSynchronize(stream):
    while state.streams[stream]:
        state.streams[stream].pop(0)()
    return (_OK,)


def cudaMalloc(size):
    block = ctypes.create_string_buffer(b"\xff" * size, size)  # NaN, until it is written
    state.memory[ctypes.addressof(block)] = block
    return _OK, ctypes.addressof(block)


def cudaFree(devPtr):
    state.memory.pop(devPtr, None)
    return (_OK,)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    is_upload = kind == cudaMemcpyKind.cudaMemcpyHostToDevice
    assert count <= len(state.memory[dst if is_upload else src])
    if is_upload:
        state.uploads.append(count)
    state.streams[stream].append(lambda: ctypes.memmove(dst, src, count))
    return (_OK,)
