"""What the sharing tests run in another process."""

import os

import fdx

kept = []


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
