"""What torch.compile traces in place of fdx's compiled conversions. Importing this installs it.

Each gives the eager result, or breaks the graph so that the real call runs, and can refuse.
"""

from typing import Any

import numpy as np
import torch

from fdx import tree
from fdx.core.dtypes import NUMPY_NAMES
from fdx.exchange import calls

_NAMES = {getattr(torch, name): name for name in NUMPY_NAMES}
_DTYPES: dict[Any, Any] = {dtype: dtype for dtype in (*_NAMES, torch.bfloat16)}
_DTYPES |= {str(dtype).removeprefix("torch."): dtype for dtype in list(_DTYPES)}
_DTYPES |= {np.dtype(name).type: dtype for dtype, name in _NAMES.items()}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_SMALL_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32)


def _leave_graph(reason: str) -> Any:
    torch._dynamo.graph_break(f"fdx cannot trace {reason}")


def _convert(x: Any, to_numpy: bool, copy: Any, device: Any, dtype: Any, order: Any) -> Any:
    is_array = isinstance(x, np.ndarray)
    if not is_array and type(x) not in (torch.Tensor, torch.nn.Parameter):
        return _leave_graph("a conversion of anything but a plain tensor or an ndarray")
    if not (copy is None or copy is True or copy is False) or order not in (None, "C"):
        return _leave_graph("this copy= or order=")
    tensor = torch.from_numpy(x) if is_array else x
    dtype = dtype.name if isinstance(dtype, np.dtype) else dtype
    if dtype is not None and dtype not in _DTYPES:
        return _leave_graph("this dtype=")
    wanted = tensor.dtype if dtype is None else _DTYPES[dtype]
    place = tensor.device if device is None else torch.device(device)
    moves = place.type != tensor.device.type or place.index not in (None, tensor.device.index)
    reorders = order == "C" and not tensor.is_contiguous()
    changes = copy is True or wanted != tensor.dtype or moves or reorders
    if not changes and is_array == to_numpy:
        return x
    if tensor.requires_grad and torch.is_grad_enabled():
        return _leave_graph("a conversion that would lose a gradient")
    if tensor.layout != torch.strided or (to_numpy and wanted not in _NAMES):
        return _leave_graph("a layout or a dtype that NumPy lacks")
    if wanted != tensor.dtype and not _is_unchecked(tensor.dtype, wanted):
        return _leave_graph("a cast that checks the values")
    if copy is False and changes:
        return _leave_graph("a copy that copy=False forbids")
    tensor = tensor.detach()
    if changes:
        layout = torch.contiguous_format if order == "C" else torch.preserve_format
        tensor = tensor.to(place, wanted, copy=True, memory_format=layout)
    return tensor.resolve_conj().resolve_neg().numpy() if to_numpy else tensor


def _is_unchecked(source: Any, wanted: Any) -> bool:
    """Whether torch's own cast gives what dtype= does: no value can be refused or rounded twice."""
    if wanted in (torch.float16, torch.bfloat16):
        return source in _FLOATS and source != torch.float64
    if wanted in _FLOATS:
        return not source.is_complex
    return bool(wanted.is_complex or (wanted == torch.int64 and source in _SMALL_INTEGERS))


def to_numpy(x: Any, /, *, copy: Any = None, dtype: Any = None, order: Any = None) -> Any:
    return _convert(x, True, copy, "cpu", dtype, order)


def to_torch(
    x: Any,
    /,
    *,
    copy: Any = None,
    device: Any = None,
    allow_readonly: bool = False,
    dtype: Any = None,
    order: Any = None,
) -> Any:
    if not (device is None or isinstance(device, torch.device) or device in ("cpu", "cuda")):
        return _leave_graph("a device that is not a torch.device")
    return _convert(x, False, copy, device, dtype, order)


def to_like(x: Any, like: Any, /, *, copy: Any = None, dtype: Any = None, order: Any = None) -> Any:
    if isinstance(like, np.ndarray):
        return _convert(x, True, copy, "cpu", dtype, order)
    if isinstance(like, torch.Tensor):
        return _convert(x, False, copy, like.device, dtype, order)
    return _leave_graph("a conversion to another library")


def to(x: Any, target: Any, /, **keywords: Any) -> Any:
    if target is torch or (isinstance(target, str) and target == "torch"):
        return to_torch(x, **keywords)
    if (target is np or (isinstance(target, str) and target == "numpy")) and not (
        "device" in keywords or "allow_readonly" in keywords
    ):
        return to_numpy(x, **keywords)
    return _leave_graph("a conversion to another library")


def _untraceable(*args: Any, **keywords: Any) -> Any:
    return _leave_graph("a conversion to another library")


def _untraceable_tree(*args: Any, **keywords: Any) -> Any:
    return _leave_graph("a conversion of a tree")


for _name in tree.__all__:
    for _call, _stand_in in (
        (getattr(calls, _name), globals().get(_name, _untraceable)),
        (getattr(tree, _name), _untraceable_tree),
    ):
        torch.compiler.substitute_in_graph(_call, skip_signature_check=True)(_stand_in)

# After a break, the Python that the real call runs must not be compiled in its turn.
for _name in ("core", "cuda", "exchange", "formats", "frameworks", "tree"):
    torch._dynamo.trace_rules.add(f"fdx.{_name}")
