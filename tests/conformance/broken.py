"""Libraries with one deliberate fault each: NumPy or fdx, behind a wrapper that spoils it."""

import ctypes
import operator
import os
import threading
import time
from dataclasses import replace

import numpy as np

import fdx
from fdx.conformance import Adapter, SyntheticProducer, ledger, structs

NEWEST = {"max_version": (1, 3)}
FAULTS = {}
"""For each adapter's name: the case that it must fail, and words of the reason."""
ADAPTERS = {}


def register(name, case, reason, **fields):
    FAULTS[name] = (case, reason)
    globals()[name] = ADAPTERS[name] = Adapter(name, **fields)


class Wrapped:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **keywords):
        return self.values.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


def register_type(name, case, reason, **members):
    kind = type(name, (Wrapped,), members)
    register(name, case, reason, from_numpy=kind, readonly=kind, to_numpy=lambda x: x.values)


def producer(case, reason):
    """The decorated function is __dlpack__, with the NumPy array for self."""

    def decorate(export):
        def method(self, **keywords):
            return export(self.values, **keywords)

        register_type(export.__name__, f"producer.{case}", reason, __dlpack__=method)
        return globals()[export.__name__]

    return decorate


def consumer(case, reason, to_numpy=np.asarray):
    def decorate(take):
        register(take.__name__, f"consumer.{case}", reason, from_dlpack=take, to_numpy=to_numpy)
        return globals()[take.__name__]

    return decorate


def edited(capsule, **fields):
    managed = structs.managed_in(capsule)
    for name, value in fields.items():
        setattr(managed if hasattr(managed, name) else managed.dl_tensor, name, value)
    return capsule


@producer("capsule.plain", "capsule-name")
def misnamed(values, **_):
    return SyntheticProducer(values, name=b"tensor").capsule()


@producer("version.0.8", "versioned capsule")
def always_versioned(values, **_):
    return values.__dlpack__(**NEWEST)


@producer("version.2.0", "version-major")
def echoes_version(values, max_version):
    return SyntheticProducer(values, version=max_version).capsule()


@producer("keywords.defaults", "ValueError")
def refuses_none(values, **keywords):
    if "copy" in keywords:
        raise ValueError("copy must be a bool")
    return values.__dlpack__(**keywords)


@producer("keywords.unknown", "accepted the keywords")
def swallows_keywords(values, **_):
    return values.__dlpack__(**NEWEST)


@producer("capsule.independent", "changes")
def has_one_shape(values, shape=(ctypes.c_int64 * 1)(), **keywords):  # noqa: B008
    shape[0] = len(values)
    return edited(values.__dlpack__(**keywords), shape=shape)


register_type(
    "lies_about_device", "producer.device.agrees", "same device", __dlpack_device__=lambda _: (2, 0)
)


@producer("device.own", "it copies")
def copies_for_device(values, dl_device=None, **keywords):
    return values.__dlpack__(copy=dl_device is not None, **keywords)


@producer("copy.false", "under copy=False")
def caches_a_copy(values, copies={}, **_):  # noqa: B006
    return copies.setdefault(id(values), values.copy()).__dlpack__(**NEWEST)


@producer("dtype.dates", "not numbers")
def exports_dates(values, **keywords):
    return (values.view("i8") if values.dtype.kind == "M" else values).__dlpack__(**keywords)


@producer("layout.byte-swapped", "byte order")
def ignores_byte_order(values, **keywords):
    return values.view("f4").__dlpack__(**keywords)


@producer("layout.uneven-strides", "for strided data")
def rounds_strides(values, **_):
    return SyntheticProducer(values).capsule()


register(
    "drops_masks",
    "producer.layout.special",
    "masked (DLPack cannot",
    from_numpy=np.array,
    to_numpy=np.asarray,
    special_arrays=lambda: {"masked": (np.ma.masked_equal([1, 2], 2), None)},
)
register(
    "frees_on_demand",
    "producer.release.outlives-memory",
    "can free what it has exported",
    from_numpy=np.array,
    to_numpy=np.asarray,
    give_up_memory=lambda array: array.resize(1 << 16, refcheck=False),
)


@producer("layout.reversed", "span-overflow")
def divides_unsigned(values, **_):
    return SyntheticProducer(values, strides=[values.strides[0] % 2**64 // 4]).capsule()


@producer("errors.buffer-error", "RuntimeError")
def refuses_wrongly(values, **keywords):
    if values.dtype == np.complex64:
        raise RuntimeError("no complex numbers")
    return values.__dlpack__(**keywords)


@producer("release.unconsumed", "array is never released")
def leaks_capsules(values, **keywords):
    capsule = values.__dlpack__(**keywords)
    structs.keep_forever(capsule)
    return capsule


@producer("release.consumed", "memory is never released")
def leaks_memory(values, **_):
    return SyntheticProducer(values.copy()).capsule()


@producer("release.without-gil", "Python memory allocator called without")
def frees_without_gil(values, **_):
    free = ctypes.cast(ctypes.pythonapi.PyMem_Free, structs.Deleter)
    export = SyntheticProducer(values.copy())
    export.managed.deleter = free
    return export.capsule()


@producer("release.outlives-array", "does not keep its memory")
def holds_nothing(values, **_):
    return SyntheticProducer(values.copy(), data=values.ctypes.data).capsule()


@producer("release.leaves-array", "releases the array's memory")
def wipes_on_release(values, **_):
    export = SyntheticProducer(values)
    export.managed.deleter = structs.Deleter(lambda _: values.fill(0))
    return export.capsule()


def with_destructor(values, destructor):
    export = SyntheticProducer(values)
    capsule, callback = export.capsule(), structs.Deleter(lambda _: destructor(export.managed))
    structs.keep_forever(callback)
    arguments = (ctypes.c_int, ctypes.py_object, structs.Deleter)
    structs.python_api("PyCapsule_SetDestructor", *arguments)(capsule, callback)
    return capsule


@producer("release.renamed", "called the deleter")
def ignores_the_rename(values, **_):
    return with_destructor(values, lambda managed: managed.deleter(ctypes.addressof(managed)))


@producer("release.during-exception", "")
def loses_exceptions(values, **_):
    return with_destructor(values, lambda _: None)


def table_capsule(version=(1, 3), **slots):
    """fdx's own table, with some slots replaced."""
    api = structs.DLPackExchangeAPI.from_buffer_copy(structs.table_of(fdx.Tensor))
    api.header.version = version
    for slot, function in slots.items():
        kind = dict(api._fields_)[slot]
        setattr(api, slot, kind() if function is None else kind(function))
    structs.keep_forever(api)
    return ledger.new_capsule(ctypes.addressof(api), b"dlpack_exchange_api", False)


def table(name, case, reason, **changes):
    capsule = table_capsule(**changes)
    register_type(name, f"producer.table.{case}", reason, __dlpack_c_exchange_api__=capsule)


def export_row_major(array, out):
    values = array.values
    out[0] = ctypes.pointer(SyntheticProducer(values, strides=None, version=(1, 0)).managed)
    return 0


def export_as_floats(array, out):
    out[0] = ctypes.pointer(SyntheticProducer(array.values, dtype=(2, 16, 1)).managed)
    return 0


def export_unowned(array, out):
    values = array.values
    out[0] = ctypes.pointer(SyntheticProducer(values.copy(), data=values.ctypes.data).managed)
    return 0


def borrow_without_strides(array, out):
    out[0] = SyntheticProducer(array.values, strides=None).managed.dl_tensor
    return 0


def import_without_deleting(managed, out):
    array = Wrapped(np.arange(1, 25, dtype=np.float32))
    structs.keep_forever(array)
    out[0] = id(array)
    return 0


def allocate_too_little(prototype, out, context, set_error):
    out[0] = ctypes.pointer(SyntheticProducer(np.zeros(4, np.float32)).managed)
    return 0


EXPORT, IMPORT = "managed_tensor_from_py_object_no_sync", "managed_tensor_to_py_object_no_sync"
BORROW, ALLOCATE = "dltensor_from_py_object_no_sync", "managed_tensor_allocator"
table("table_lacks_slot", "header", "is NULL", current_work_stream=None)
table("table_too_new", "header", "major version 1", version=(2, 0))
table("table_drops_strides", "managed-transposed", "element", **{EXPORT: export_row_major})
table("table_drops_dtype", "managed-int16", "dtype changes", **{EXPORT: export_as_floats})
table("table_holds_nothing", "outlives-array", "does not keep", **{EXPORT: export_unowned})
table("table_ignores_device", "import-rocm", "for its own", **{IMPORT: import_without_deleting})
table("table_allocates_anywhere", "allocate-rocm", "impossible", **{ALLOCATE: allocate_too_little})
table("table_hides_readonly", "readonly", "as writable", **{EXPORT: export_row_major})
table("table_leaks", "release", "never released", **{EXPORT: export_row_major})
table("table_borrows_badly", "borrowed-offset", "strides-null", **{BORROW: borrow_without_strides})
table("table_keeps_tensor", "import", "never ran", **{IMPORT: import_without_deleting})
table("table_takes_all", "import-refused", "accepts", **{IMPORT: import_without_deleting})
table("table_allocates_badly", "allocate", "something else", **{ALLOCATE: allocate_too_little})
table("table_fails_silently", "allocate-refused", "0 times", **{ALLOCATE: lambda *_: -1})
table("table_has_no_stream", "stream", "set no exception", current_work_stream=lambda *_: -1)


def peek(source, **keywords):
    """The capsule, and an array over its memory that owns nothing."""
    capsule = source.__dlpack__(**keywords)
    tensor = structs.managed_in(capsule).dl_tensor
    memory = (ctypes.c_float * tensor.shape[0]).from_address(tensor.data)
    return capsule, np.frombuffer(memory, np.float32)


def delete(source):
    managed = source.exports[-1].managed
    managed.deleter(ctypes.addressof(managed))


@consumer("capsule.plain", "ran 2 times")
def deletes_twice(source):
    array = np.from_dlpack(source)
    delete(source)
    return array


@consumer("capsule.newer-minor", "refuses a valid tensor")
def wants_its_own_minor(source):
    array = np.from_dlpack(source)
    assert source.exports[-1].managed.version.minor <= 3
    return array


@consumer("capsule.old-signature", "element")
def garbles_old_producers(source):
    return -np.from_dlpack(source)


@consumer("capsule.rename", "the name is b'dltensor'")
def never_renames(source):
    return peek(source)[1]


@consumer("deleter.not-early", "has released")
def releases_at_once(source):
    return peek(source)[1]


@consumer("deleter.null", "SIGSEGV")
def calls_null(source):
    array = peek(source)[1]
    delete(source)
    return array


@consumer("readonly.export", "again as writable")
def launders_readonly(source):
    return peek(source, **NEWEST)[1]


@consumer("dtype.int64", "got int32")
def narrows(source):
    return np.from_dlpack(source).astype(np.int32)


@consumer("errors.buffer-error", "no BufferError")
def hides_errors(source):
    try:
        return np.from_dlpack(source)
    except Exception as error:
        raise ValueError("bad array") from error


register("hides_attribute_errors", "consumer.errors.not-a-producer", "no AttributeError",
         from_dlpack=hides_errors.from_dlpack, to_numpy=np.asarray)  # fmt: skip


@consumer("malformed.not-a-capsule", "accepts a malformed")
def takes_anything(source):
    return np.asarray(source.__dlpack__())


@consumer("malformed.dtype-code", "never ran")
def leaks_what_it_refuses(source):
    try:
        return np.from_dlpack(source)
    except Exception:
        structs.keep_forever(source.capsules[-1])
        raise


@consumer("malformed.capsule-used", "accepts a malformed")
def takes_used_capsules(source):
    return peek(source, max_version=None)[1]


def misbehaving(name, action):
    """NumPy, except that an empty tensor makes it do this."""

    def take(source):
        array = np.from_dlpack(source)
        if array.size == 0:
            action()
        return array

    return Adapter(name, from_dlpack=take, to_numpy=np.asarray)


aborts = misbehaving("aborts", os.abort)
exits = misbehaving("exits", lambda: os._exit(0))
hangs = misbehaving("hangs", lambda: ctypes.PyDLL(None).sleep(600))
chatters = misbehaving("chatters", lambda: os.write(1, b'{"status": "fail"}\n' * 10_000))


def threaded(adapter):
    """With a thread running, the worker must not fork."""
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    return adapter


def aborts_threaded():
    return threaded(aborts)


def hangs_threaded():
    return threaded(hangs)


def dies_loading():
    os.abort()


def _raise(*_):
    raise OSError("a mistake in the adapter")


class CrashesOnSlices(Wrapped):
    def __getitem__(self, key):
        os.abort()


class SignedBits:
    """It holds float8, and shows it as int8."""

    def __init__(self, source):
        self.values = fdx.to_numpy(source)
        self.dtype = self.values.dtype


class BitsOfBfloat16(Wrapped):
    """Like Paddle, it takes uint16 values for the bits of bfloat16."""

    @property
    def dtype(self):
        return "bfloat16" if self.values.dtype == np.uint16 else self.values.dtype.name

    def __dlpack__(self, **keywords):
        return fdx.from_dlpack(self.values.view(fdx.as_dtype(self.dtype))).__dlpack__(**keywords)


_NUMPY = {"from_numpy": np.array, "from_dlpack": np.from_dlpack}
_VALUES = operator.attrgetter("values")
ADAPTERS |= {
    adapter.name: adapter
    for adapter in (
        Adapter("reader_raises", to_numpy=_raise, **_NUMPY),
        Adapter("reader_aborts", to_numpy=lambda _: os.abort(), **_NUMPY),
        Adapter("reader_widens", to_numpy=np.float64, **_NUMPY),
        Adapter("only_reader_raises", to_numpy=_raise, from_dlpack=np.from_dlpack),
        Adapter("reader_casts", to_numpy=np.float32, **_NUMPY),
        Adapter("slicing_aborts", from_numpy=CrashesOnSlices, to_numpy=_VALUES),
        Adapter("signed_bits", from_dlpack=SignedBits, to_numpy=lambda x: x.values.view("i1")),
        Adapter("bits_of_bfloat16", from_numpy=BitsOfBfloat16, to_numpy=_VALUES),
        Adapter("no_dlpack", from_numpy=list, to_numpy=np.array),
    )
}
reader_raises = ADAPTERS["reader_raises"]
garbles_with_brackets = replace(ADAPTERS["garbles_old_producers"], name="lib[cpu]")


def markup():
    def take(source):
        raise ValueError("<script>alert(1)</script>")

    return Adapter("<b>bold", version="<i>", from_dlpack=take, to_numpy=np.asarray)


def never_orders():
    """CuPy, waiting for nothing. It also ignores dl_device, and spoils a stream=-1 export."""
    import cupy

    class Unordered(Wrapped):
        __dlpack_c_exchange_api__ = table_capsule(**{EXPORT: lambda *_: 0})

        def __dlpack__(self, stream=None, **_):
            values = -self.values if stream == -1 else self.values
            return values.__dlpack__(stream=-1, **NEWEST)

    return Adapter(
        "never_orders",
        device="cuda",
        from_numpy=lambda values: Unordered(cupy.asarray(values)),
        to_numpy=lambda array: array.values.get(),
        from_dlpack=lambda source: Unordered(cupy.from_dlpack(source.__dlpack__(stream=-1))),
        use_stream=cupy.cuda.ExternalStream,
    )
