"""Numba's CUDA arrays. Its import waits on the host for the data's stream."""

from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray

from fdx.frameworks.registered import Registered

ARRAY_TYPES = (DeviceNDArray,)
# It cannot copy an array with gaps back to the host.
framework = Registered(
    "numba", ARRAY_TYPES, cuda.as_cuda_array, layout="dense", alignment=None, devices=("cuda",)
)
