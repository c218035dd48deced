"""A right library, and mutants of it that ignore or corrupt one struct field or one keyword."""

import ctypes
import os
from pathlib import Path

import numpy as np
from conformance.broken import ADAPTERS, FAULTS, edited

import fdx
from fdx.conformance import Adapter, structs
from fdx.conformance.suites import verdicts

MUTATED = set()
"""Each side, with a field or a keyword that some mutant of that side gets wrong."""


def export(values, **keywords):
    return fdx.from_dlpack(values).__dlpack__(**keywords)


def library(name, export=export, from_dlpack=fdx.from_dlpack):
    class Array:
        def __init__(self, values):
            self.values = values

        def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
            keywords = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
            return export(self.values, copy=copy, **keywords)

        def __dlpack_device__(self):
            return 1, 0

    return Adapter(
        name,
        from_numpy=Array,
        readonly=Array,
        to_numpy=lambda array: np.asarray(getattr(array, "values", array)),
        from_dlpack=from_dlpack,
        fill=lambda array, value: np.asarray(array).fill(value),
    )


right = library("right")


def mutant(subject, how, case, reason, **replaced):
    side = case.partition(".")[0]
    name = f"{side}-{how}-{subject}"
    assert name not in FAULTS
    MUTATED.add((side, subject))
    FAULTS[name], ADAPTERS[name] = (case, reason), library(name, **replaced)


def axes(values):
    array = (ctypes.c_int64 * len(values))(*values)
    structs.keep_forever(array)
    return array


def change(capsule, field, new_value):
    """`new_value` gets the DLTensor and the field's value. A legacy struct may lack the field."""
    managed = structs.managed_in(capsule)
    tensor = managed.dl_tensor
    *path, last = field.split(".")
    owner = tensor if hasattr(tensor, [*path, last][0]) else managed
    for part in path:
        owner = getattr(owner, part, None)
    if hasattr(owner, last):
        old = getattr(owner, last)
        if last in ("shape", "strides"):
            setattr(owner, last, axes(new_value(tensor, old[: tensor.ndim])))
        else:
            setattr(owner, last, new_value(tensor, old))
    return capsule


def field(name, how, new_value, *, producer=None, consumer=None):
    """The producer writes the new value, and the consumer acts as if it had read it."""

    def writing(values, **keywords):
        return change(export(values, **keywords), name, new_value)

    def reading(source, **keywords):
        capsule = source.__dlpack__(max_version=(1, 3))
        return fdx.from_dlpack(change(capsule, name, new_value), **keywords)

    if producer:
        mutant(name, how, f"producer.{producer[0]}", producer[1], export=writing)
    if consumer:
        mutant(name, how, f"consumer.{consumer[0]}", consumer[1], from_dlpack=reading)


def always(value):
    return lambda tensor, old: value


def row_major(tensor, _):
    return [int(np.prod(tensor.shape[axis + 1 : tensor.ndim])) for axis in range(tensor.ndim)]


def both(case, reason):
    return {"producer": (case, reason), "consumer": (case, reason)}


WRONG, TYPE, SHAPE = "the values are wrong", "the dtype changes", "the shape changes"
ACCEPTS = "accepts a malformed"

field("version.major", "ignores", always(1), consumer=("malformed.version-major", ACCEPTS))
field("version.major", "corrupts", always(0), producer=("capsule.plain", "version-major"))
field(
    "version.minor",
    "corrupts",
    lambda tensor, _: setattr(tensor, "strides", None) or 2,  # NULL strides ended with 1.1.
    producer=("capsule.plain", "strides-null"),
)
field(
    "manager_ctx",
    "corrupts",
    always(None),
    producer=("capsule.plain", "fdx-context"),
    consumer=("capsule.plain", "changed manager_ctx"),
)
field("deleter", "omits", always(structs.Deleter()), producer=("release.consumed", "never rel"))
field("flags", "corrupts", lambda _, old: old | 8, producer=("capsule.plain", "flags-unknown"))
field("flags", "sets-copied", lambda _, old: old | 2, producer=("copy.omitted", "on shared memory"))
field("flags", "drops-copied", lambda _, old: old & ~2, producer=("flags.copied", "lacks IS_COP"))
field(
    "flags",
    "drops-readonly",
    lambda _, old: old & ~1,
    producer=("flags.readonly", "does not say so"),
    consumer=("readonly.write", "ignores READ_ONLY"),
)
field(
    "flags",
    "drops-padded",
    lambda _, old: old & ~4,
    producer=("dtype.int4", WRONG),
    consumer=("dtype.float4-padded", WRONG),
)
field("flags", "sets-padded", lambda _, old: old | 4, consumer=("dtype.int4", WRONG))
field(
    "data",
    "rounds-down",
    lambda _, old: old & ~15,
    producer=("version.legacy-offset", WRONG),
    consumer=("offset.in-data", WRONG),
)
field("device.device_type", "ignores", always(1), consumer=("device.rocm", "for its own"))
field("device.device_type", "corrupts", always(11), producer=("device.agrees", "another device"))
field("device.device_id", "ignores", always(0), consumer=("device.metal", "ignores device_id"))
field("device.device_id", "corrupts", always(1), producer=("device.agrees", "another device"))
field("ndim", "caps", lambda _, old: min(old, 4), **both("layout.many-axes", SHAPE))
field("dtype.code", "ignores", always(2), **both("dtype.int32", TYPE))
field("dtype.code", "makes-signed", always(0), **both("dtype.float8_e5m2", TYPE))
field("dtype.code", "makes-unsigned", always(1), **both("dtype.bfloat16", TYPE))
field("dtype.bits", "caps", lambda _, old: min(old, 32), **both("dtype.int64", TYPE))
field(
    "dtype.bits",
    "assumes",
    lambda tensor, old: 4 if tensor.dtype.code == 17 else old,
    consumer=("malformed.float4-bits", ACCEPTS),
)
field("dtype.lanes", "ignores", always(1), consumer=("dtype.float32x4", "misreads dtype.lanes"))
field("dtype.lanes", "corrupts", always(0), producer=("capsule.plain", "dtype-unknown"))
field("shape", "reverses", lambda _, old: old[::-1], **both("layout.empty", SHAPE))
field(
    "shape", "narrows", lambda _, old: [n % 2**32 for n in old], **both("layout.long-axis", SHAPE)
)
field("strides", "ignores", row_major, **both("layout.transposed", "for strided data"))
field("strides", "sorts", lambda _, old: sorted(old)[::-1], consumer=("layout.permuted", WRONG))
field("byte_offset", "ignores", always(0), consumer=("offset.byte-offset", "at an offset"))
field("byte_offset", "scales", lambda _, old: old * 2, consumer=("offset.byte-offset", WRONG))
field("byte_offset", "corrupts", always(4), producer=("layout.gaps", WRONG))
field("byte_offset", "narrows", lambda _, old: old % 2**32, consumer=("offset.far", ""))


def keyword(name, how, case, reason, new_value):
    """The producer acts as if it had been given the new value, which may depend on the array."""

    def acting(values, **keywords):
        return export(values, **{**keywords, name: new_value(values, keywords[name])})

    mutant(name, how, f"producer.{case}", reason, export=acting)


def if_strided(value):
    return lambda values, old: old if values.flags.c_contiguous else value


keyword("stream", "ignores", "keywords.stream-on-cpu", "accepted", always(None))
keyword("max_version", "ignores", "version.none", "versioned capsule", always((1, 3)))
keyword("dl_device", "ignores", "device.foreign", "ignores dl_device", always(None))
keyword("copy", "ignores", "copy.true", "under copy=True", always(None))
keyword("copy", "forces", "copy.false", "under copy=False", always(True))
keyword("copy", "defaults-to", "copy.omitted", "memory that it shares", lambda _, c: c is not False)
keyword("copy", "forces-if-strided", "copy.false-gaps", "under copy=False", if_strided(True))
keyword("copy", "ignores-if-strided", "copy.true-reversed", "under copy=True", if_strided(None))
keyword(
    "copy",
    "forces-if-readonly",
    "copy.false-readonly",
    "under copy=False",
    lambda values, old: old if values.flags.writeable else True,
)


def refuse_false(_, copy):
    if copy is False:
        raise BufferError("copy=False is not implemented")
    return copy


keyword("copy", "refuses", "copy.false", "shares by default", refuse_false)


def compacts(values, **keywords):
    return export(np.ascontiguousarray(values), **keywords)


mutant("copy", "compacts-despite", "producer.copy.false-transposed", "copy=False", export=compacts)
mutant("flags", "compacts-without", "producer.copy.omitted-gaps", "lacks IS_COP", export=compacts)


def importing(subject, how, case, reason):
    def decorate(take):
        mutant(subject, how, f"consumer.{case}", reason, from_dlpack=take)
        return take

    return decorate


def asking(name, value, case, reason):
    """The consumer passes this value to each producer."""

    @importing(name, "corrupts", case, reason)
    def _(source):
        return fdx.from_dlpack(source.__dlpack__(**{"max_version": (1, 3), name: value}))


asking("stream", 1, "keywords.request", "stream in its call")
asking("max_version", (2, 0), "keywords.request", "max_version in its call")
asking("dl_device", (1, 0), "device.rocm", "to the host unasked")


@importing("version.minor", "insists-on", "capsule.older-minor", "refuses a valid")
def _(source):
    capsule = source.__dlpack__(max_version=(1, 3))
    assert structs.managed_in(capsule).version.minor == 3
    return fdx.from_dlpack(capsule)


@importing("deleter", "ignores", "capsule.plain", "never ran")
def _(source):
    array = fdx.from_dlpack(source)
    structs.keep_forever(array)
    return array


@importing("manager_ctx", "needs", "deleter.context-null", "never ran")
def _(source):
    array = fdx.from_dlpack(source)
    if not source.exports[-1].managed.manager_ctx:
        structs.keep_forever(array)
    return array


@importing("manager_ctx", "follows", "deleter.context-opaque", "SIGSEGV")
def _(source):
    array = fdx.from_dlpack(source)
    ctypes.string_at(source.exports[-1].managed.manager_ctx, 8)
    return array


@importing("device.device_type", "asks-only-the-method-for", "device.in-struct", "over the struct")
def _(source):
    capsule = source.__dlpack__(max_version=(1, 3))
    return fdx.from_dlpack(edited(capsule, device=source.__dlpack_device__()))


@importing("copy", "ignores", "copy.true", "under copy=True")
@importing("copy", "does-not-pass-on", "copy.false-passed-on", "lets the producer copy")
@importing("device", "ignores", "device.unknown", "ignores the `device`")
def _(source, **_):
    return fdx.from_dlpack(source)


@importing("copy", "only-passes-on", "copy.true-old-signature", "under copy=True")
def _(source, copy=None):
    try:
        return fdx.from_dlpack(source.__dlpack__(max_version=(1, 3), copy=copy))
    except TypeError:
        return fdx.from_dlpack(source.__dlpack__())


@importing("copy", "compacts-despite", "copy.false-gaps", "under copy=False")
def _(source, **_):
    return fdx.from_dlpack(source, order="C")


@importing("copy", "refuses", "copy.false", "shares by default")
def _(source, copy=None):
    return fdx.from_dlpack(source, copy=refuse_false(source, copy))


@importing("copy", "defaults-to", "copy.omitted", "memory that it shares")
def _(source, copy=True):
    return fdx.from_dlpack(source, copy=copy)


@importing("device", "relabels-for", "device.to-host", "for its own")
def _(source, device=None, **_):
    return fdx.from_dlpack(edited(source.__dlpack__(max_version=(1, 3)), device=(1, 0)))


@importing("device", "refuses", "device.own", "ValueError")
def _(source, device=None):
    if device is not None:
        raise ValueError("no such device")
    return fdx.from_dlpack(source)


class Switch(Adapter):
    """The adapter that a file names just now, so that one worker serves every broken library."""

    def __getattribute__(self, name):
        if name in ("name", "version", "device"):  # A new worker reads these at any time.
            return getattr(right, name)
        return getattr(ADAPTERS[Path(os.environ["BROKEN_LIBRARY"]).read_text()], name)


def switch():
    verdicts.RELEASE_SECONDS = 0.05  # None of these releases late.
    return object.__new__(Switch)
