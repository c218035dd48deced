"""The one table of element types, with their DLPack, NumPy and buffer spellings."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int8_t, uint64_t
from libc.string cimport memset

from fdx.abi cimport dlpack as dl

import numpy as np

from fdx.errors import BadArgumentError, UnsupportedDTypeError

cnp.import_array()

cdef enum:
    CODES = dl.kDLBcomplex + 1
    MAX_SPELLINGS = 1024
    MAX_TYPE_NUMBER = 512  # NumPy numbers its own types from 0, and ml_dtypes' from 256.


@cython.final
cdef class DType:
    """An element type. It equals its name, and the same type of any framework.

    Get one from `Tensor.dtype` or `fdx.as_dtype`. Its `name` is a string such as `"bfloat16"`.

    Examples:
        >>> dtype = fdx.as_dtype("float32")
        >>> dtype.name, dtype.bits, dtype == "float32", dtype == np.float32
        ('float32', 32, True, True)
    """

    def __init__(self):
        raise TypeError("DType objects come from Tensor.dtype or fdx.as_dtype(name)")

    @property
    def code(self):
        """DLPack's type code."""
        return self.dl.code

    @property
    def bits(self):
        """The bits of one lane."""
        return self.dl.bits

    @property
    def lanes(self):
        """How many values an element has. It is 1, except for vector types such as `float32x4`."""
        return self.dl.lanes

    @property
    def itemsize(self):
        """The bytes of one element, rounded up."""
        return element_bytes(self.dl)

    @property
    def numpy(self):
        """The NumPy dtype, through ml_dtypes where needed, or `None` if there is none."""
        return numpy_dtype_at(self.row)

    @property
    def dtype(self):
        """The same as `numpy`, under the name that `np.dtype(...)` looks for."""
        if self.numpy is None:
            raise AttributeError(f"NumPy has no dtype for {self.name}")
        return self.numpy

    def __str__(self):
        return self.name

    def __repr__(self):
        return f"DType({self.name!r})"

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        try:
            return self.name == as_dtype(other).name
        except BufferError:
            return NotImplemented

    def __reduce__(self):
        return as_dtype, (self.name,)


cdef int8_t row_by_code[CODES][256]
cdef int8_t row_by_type_number[MAX_TYPE_NUMBER]
cdef dl.DLDataType row_types[MAX_ROWS]
cdef list table = []
cdef dict by_name = {}
cdef dict spellings = {}


cdef DType new_dtype(str name, int row, int code, int bits, int lanes):
    cdef DType dtype = DType.__new__(DType)
    dtype.name, dtype.row = name, row
    dtype.dl = dl.DLDataType(code, bits, lanes)
    return dtype


cdef int add_row(str name, int code, int bits, int lanes=1) except -1:
    cdef int row = len(table)
    cdef DType dtype = new_dtype(name, row, code, bits, lanes)
    table.append(dtype)
    row_types[row] = dtype.dl
    if lanes:
        by_name[name] = dtype
    if lanes == 1:
        row_by_code[code][bits] = row
    if name in NUMPY_NAMES:
        dtype.cached_numpy = np.dtype(name)
        char = dtype.cached_numpy.char
        dtype.buffer_format = (f"Z{char.lower()}" if code == dl.kDLComplex else char).encode()
    return 0


INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMPY_NAMES = ("bool", *INTEGER_NAMES, "float16", "float32", "float64", "complex64", "complex128")
FLOAT8_NAMES = tuple(
    f"float8_{form}"  # In the order of their DLPack codes.
    for form in "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()
)
SUBBYTE_NAMES = (
    "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn",
    "int1", "int2", "int4", "uint1", "uint2", "uint4",
)
ML_DTYPES_NAMES = ("bfloat16", "complex32", "bcomplex32", *FLOAT8_NAMES, *SUBBYTE_NAMES)


cdef int fill_table() except -1:
    memset(row_by_code, -1, sizeof(row_by_code))
    memset(row_by_type_number, -1, sizeof(row_by_type_number))
    add_row("vector", 0, 0, 0)
    add_row("float4_e2m1fn", dl.kDLFloat4_e2m1fn, 4)
    add_row("float4_e2m1fn_x2", dl.kDLFloat4_e2m1fn, 4, 2)
    for stem, code, widths in (
        ("uint", dl.kDLUInt, (8, 16, 32, 64, 128, 1, 2, 4)),
        ("int", dl.kDLInt, (8, 16, 32, 64, 128, 1, 2, 4)),
        ("float", dl.kDLFloat, (16, 32, 64, 128)),
        ("bfloat", dl.kDLBfloat, (16,)),
        ("complex", dl.kDLComplex, (32, 64, 128)),
        ("handle", dl.kDLOpaqueHandle, (8, 16, 32, 64, 128)),
    ):
        for bits in widths:
            add_row(f"{stem}{bits}", code, bits)
    add_row("bool", dl.kDLBool, 8)
    for code, name in enumerate(FLOAT8_NAMES, dl.kDLFloat8_e3m4):
        add_row(name, code, 8)
    add_row("float6_e2m3fn", dl.kDLFloat6_e2m3fn, 6)
    add_row("float6_e3m2fn", dl.kDLFloat6_e3m2fn, 6)
    add_row("bcomplex32", dl.kDLBcomplex, 32)
    return 0


fill_table()


cdef int find_row(DLDataType dtype) noexcept nogil:
    """The row of a DLPack type, or -1 if its code, bits and lanes name no type."""
    if dtype.code >= CODES or dtype.lanes == 0:
        return -1
    cdef int row = row_by_code[dtype.code][dtype.bits]
    if dtype.lanes == 1 or row < 0:
        return row
    return FLOAT4_PAIR_ROW if row == FLOAT4_ROW and dtype.lanes == 2 else VECTOR_ROW


cdef DType dtype_at(int row):
    return <DType>table[row]


cdef DType dtype_of(DLDataType dtype):
    """The object for a type that find_row accepts."""
    cdef int row = find_row(dtype)
    if row != VECTOR_ROW:
        return dtype_at(row)
    name = f"{dtype_at(row_by_code[dtype.code][dtype.bits]).name}x{dtype.lanes}"
    return new_dtype(name, row, dtype.code, dtype.bits, dtype.lanes)


cdef object numpy_dtype_at(int row):
    cdef DType dtype = <DType>table[row]
    if dtype.cached_numpy is None and dtype.name in ML_DTYPES_NAMES:
        import ml_dtypes  # Here, because it would double the time of `import fdx`.
        if hasattr(ml_dtypes, dtype.name):
            dtype.cached_numpy = np.dtype(getattr(ml_dtypes, dtype.name))
    return dtype.cached_numpy


cdef int read_numpy_dtype(object descr, DLDataType* out) except -1:
    """Translate a numpy.dtype, whatever its byte order."""
    cdef unsigned number = (<cnp.dtype>descr).type_num
    cdef int row = row_by_type_number[number] if number < MAX_TYPE_NUMBER else -1
    if row < 0:
        row = search_numpy_dtype(descr).row
        if number < MAX_TYPE_NUMBER:
            row_by_type_number[number] = row
    out[0] = row_types[row]
    return 0


cdef DType search_numpy_dtype(object descr):
    cdef DType dtype = by_name.get(descr.name)
    # The name is not enough: NumPy's float128 is x87 extended precision, and DLPack's is not.
    known = None if dtype is None else numpy_dtype_at(dtype.row)
    if known is None or (descr.kind == "V" and known.type is not descr.type):
        remedy = "convert it with astype()"
        if descr.names:
            remedy = f"pick one numeric field, such as x[{descr.names[0]!r}]"
        elif descr.type is np.void:  # As np.load gives for ml_dtypes' types.
            remedy = "these are raw bytes, so name their type, as in x.view(ml_dtypes.bfloat16)"
        raise UnsupportedDTypeError(f"dtype {descr} has no DLPack equivalent; {remedy}")
    return dtype


cdef uint64_t rows_named(object names) except? 0:
    cdef uint64_t rows = 0
    for name in names:
        rows |= <uint64_t>1 << (<DType>by_name[name]).row
    return rows


cdef DType parse_name(str text):
    cdef DType scalar
    name = text.strip().lower().rpartition(".")[2]
    if name in by_name:
        return by_name[name]
    if name in ("float", "int", "uint", "complex", "long", "cfloat"):
        raise BadArgumentError(
            f"dtype {text!r} has a different width in each framework; name the width, as in float32"
        )
    stem, _, lanes = name.rpartition("x")
    if stem in by_name and lanes.isdecimal() and 0 < int(lanes) < 2**16:
        scalar = by_name[stem]
        return dtype_of(dl.DLDataType(scalar.dl.code, scalar.dl.bits, int(lanes)))
    return parse_with_numpy(name if name in np.sctypeDict else text.strip())


cdef DType parse_with_numpy(object value):
    cdef DLDataType dtype
    descr = value
    if value is not None and not cnp.PyArray_DescrCheck(value):
        try:
            descr = np.dtype(value)
        except (TypeError, ValueError, SyntaxError):
            descr = None
    if descr is None:
        raise BadArgumentError(f"unknown dtype {value!r}; the names are {', '.join(by_name)}")
    if not cnp.PyArray_ISNBO((<cnp.dtype>descr).byteorder):
        raise BadArgumentError(f"dtype {value!r} is not in this machine's byte order")
    read_numpy_dtype(descr, &dtype)
    return dtype_of(dtype)


cdef object spelled(object value):
    """The name of a library's own dtype, which NumPy cannot parse; or else the value."""
    module = value.__module__ if type(value) is type else type(value).__module__
    if isinstance(value, str) or module in ("torch", "mlx.core"):
        return str(value)
    if module == "tensorflow.python.framework.dtypes":
        return value.name
    return value.__name__ if type(value) is type and module.startswith("warp.") else value


cpdef DType as_dtype(object value):
    """Parse a dtype. Every `dtype` argument in fdx goes through this.

    Args:
        value: A name in any case, such as `"bfloat16"`, or any framework's dtype.

    Returns:
        The `fdx.DType`.

    Raises:
        BadArgumentError: The name is unknown, or is `"float"` or `"int"`, on whose width the
            frameworks disagree.
        UnsupportedDTypeError: DLPack has no such type, as for strings and dates.

    Examples:
        >>> fdx.as_dtype("BFloat16"), fdx.as_dtype(np.int8)
        (DType('bfloat16'), DType('int8'))
    """
    if type(value) is DType:
        return value
    if cnp.PyArray_DescrCheck(value):
        return parse_with_numpy(value)
    if type(value) is not str:
        value = spelled(value)
        if type(value) is not str and type(value) is not type:
            return parse_with_numpy(value)
    dtype = spellings.get(value)
    if dtype is None:
        dtype = parse_name(value) if type(value) is str else parse_with_numpy(value)
        # Another class may have a dtype attribute that changes.
        if len(spellings) < MAX_SPELLINGS and (type(value) is str or issubclass(value, np.generic)):
            spellings[value] = dtype
    return <DType>dtype
