"""A mask or a quantization is refused, in any subclass or wrapper."""

from types import SimpleNamespace

import numpy as np
import pytest

import fdx
from fdx import errors

MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


class ByProducer:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **keywords):
        return self.inner.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class ByInterface:
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner

    @property
    def __array_interface__(self):
        return self.inner.__array_interface__


def in_pint(array):
    return pytest.importorskip("pint").Quantity(array, "m")


def with_a_mask_beside(array):
    return SimpleNamespace(__array_interface__=array.__array_interface__, mask=array.mask)


@pytest.mark.parametrize(
    "wrap",
    [
        ByProducer,
        ByInterface,
        memoryview,
        in_pint,
        with_a_mask_beside,
        lambda array: ByProducer(ByProducer(array)),
    ],
)
def test_a_mask_inside_a_wrapper(wrap):
    with pytest.raises(errors.HiddenMeaningError, match="masked"):
        fdx.to_numpy(wrap(MASKED))
    nothing_masked = np.ma.array([1.0, 2.0], mask=[False, False])
    assert fdx.to_numpy(wrap(nothing_masked)).tolist() == [1, 2]


def test_a_wrapper_may_hold_an_unrelated_masked_array():
    wrapper = ByProducer(np.ones(2))
    wrapper.notes = MASKED
    assert fdx.to_numpy(wrapper).tolist() == [1, 1]


def test_bitsandbytes_int8(torch):
    library = pytest.importorskip("bitsandbytes")
    weight = library.nn.Int8Params(torch.ones(4, 4, dtype=torch.float16), requires_grad=False)
    assert fdx.to_numpy(weight).sum() == 16
    weight = weight.to("cpu")
    assert weight.dtype == torch.int8
    with pytest.raises(errors.HiddenMeaningError, match="Int8Params holds packed codes"):
        fdx.to_numpy(weight)


def test_diffusers_gguf(torch):
    gguf = pytest.importorskip("gguf")
    utilities = pytest.importorskip("diffusers.quantizers.gguf.utils")
    codes = torch.zeros(1, 34, dtype=torch.uint8)
    weight = utilities.GGUFParameter(codes, quant_type=gguf.GGMLQuantizationType.Q8_0)
    with pytest.raises(errors.HiddenMeaningError, match="GGUFParameter holds packed codes"):
        fdx.to_numpy(weight)


def subclassed(array, base, **attributes):
    kind = type("Unheard", (base,), {})
    result = array.view(kind) if base is np.ndarray else array.as_subclass(kind)
    vars(result).update(attributes)
    return result


def test_codes_in_a_subclass_that_fdx_has_never_heard_of(torch):
    codes = torch.ones(4, dtype=torch.int8)
    fdx.to_numpy(codes)
    for array in (
        subclassed(codes, torch.nn.Parameter, anything=3),
        subclassed(codes, torch.Tensor, s=torch.ones(1)),
        subclassed(codes, torch.Tensor, tensor_type=8),
        subclassed(codes.view(torch.float8_e4m3fn), torch.Tensor, weight_scale=0.5),
        subclassed(codes.numpy(), np.ndarray, scales=np.ones(1)),
        ByProducer(subclassed(codes, torch.Tensor, zero_point=1)),
    ):
        with pytest.raises(errors.HiddenMeaningError, match="packed codes"):
            fdx.to_numpy(array)


def test_labels_are_dropped(torch):
    for array in (
        subclassed(torch.ones(2, dtype=torch.int8), torch.Tensor, units="m", scale=None),
        subclassed(torch.ones(2), torch.nn.Parameter, scale=2.0),
        subclassed(np.ones(2, "i4"), np.ndarray, coordinates=np.zeros(2)),
    ):
        assert fdx.to_numpy(array).tolist() == [1, 1]


def test_a_wrapper_does_not_pass_on_torchs_lost_sign(torch):
    with pytest.raises(errors.HiddenMeaningError, match="neg view"):
        fdx.to_numpy(ByProducer(torch.tensor([1j]).conj().imag))
