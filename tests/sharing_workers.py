"""What the sharing tests run in another process."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import fdx
from fdx.tree.structure import flatten

kept = []


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def shared_files():
    links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    maps = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in links + maps if "memfd:fdx-" in line]


def read_tree(handle):
    return fdx.tree.to_numpy(handle.open(), copy=True)


def fill_tree(handle, value):
    for tensor in flatten(handle.open()).leaves:
        if tensor.device.device_type == fdx.DeviceType.CUDA:
            (array := fdx.to_cupy(tensor, copy=False)).fill(value)
            array.device.synchronize()
        else:
            fdx.to_numpy(tensor, copy=False)[...] = value


def keep_all(handles):
    tensors = [handle.open() for handle in handles]
    kept.extend(tensors)
    return [tensor[0].item() for tensor in tensors]


def read(handle):
    return fdx.to_numpy(handle.open(), copy=True)


def fill(handle, value):
    fdx.to_numpy(handle.open(), copy=False)[...] = value


def fill_with_cupy(handle, value):
    array = fdx.to_cupy(handle.open(), copy=False)
    array.fill(value)
    array.device.synchronize()


def describe(handle):
    tensor = handle.open()
    return tensor.readonly, tensor.origin.backend


def offer(values):
    kept.append(fdx.share(values))
    return os.getpid(), kept[-1]


def keep(handle):
    kept.append(handle.open())
    return os.getpid()


def forget():
    kept.clear()
