"""The symbols of a description: their values, and the lengths that follow from them."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from fdx.abi.sidecar cimport (
    FDX_EXTENT_RANGE, FDX_FLAG_IS_BUNDLE, FDXExtent, FDXSymBinding, FDXSymEnv,
)
from fdx.core.attachment cimport Meaning, amend
from fdx.core.filling cimport view_of
from fdx.core.layout cimport COPIED, axes_tuple
from fdx.core.tensor cimport Tensor

from operator import index

from fdx.errors import BadArgumentError, HiddenMeaningError, MalformedTensorError, type_name
from fdx.formats import errors

cdef object INT128_LIMIT = <object>1 << <object>127


@cython.final
cdef class Format:
    """All that the bindings of one description share.

    Exports point into `assembly` or `memory`. fdx itself works from private copies, so that a
    consumer that writes to a sidecar cannot move a read.
    """


cdef class Binding(Meaning):
    """A Format, with values for some of its symbols."""

    cdef tuple shape(self):
        shape = axes_tuple(self.lengths, self.format.ndim)
        return tuple(map(known_length, shape)) if UNKNOWN in shape else shape

    cdef object dtype(self):
        return self.format.dtype

    cdef int require_values(self) except -1:
        cdef Format format = self.format
        cdef int i
        if format.flags & FDX_FLAG_IS_BUNDLE:
            raise HiddenMeaningError(
                f"this Tensor is a bundle of {', '.join(format.assembly.slots)}; "
                "take one with Tensor.sidecar.slot(name), or the bytes with Tensor.base"
            )
        for i in range(format.live_count):
            if self.lengths[format.live_axes[i]] == UNKNOWN:
                raise unbound(self, format.live_axes[i])
        return 0

    cdef object bind(self, object described, object values, dict named):
        cdef Tensor tensor = <Tensor>described, result = view_of(tensor)
        kind = type(self)
        cdef Binding fresh = <Binding>kind.__new__(kind)
        cdef Format format = self.format
        cdef int i
        fresh.format, fresh.logical, fresh.count = format, self.logical, self.count
        memcpy(fresh.values, self.values, self.count * sizeof(FDXSymBinding))
        memcpy(fresh.lengths, self.lengths, sizeof(self.lengths))
        if values is not None:
            if not hasattr(values, "items"):
                raise BadArgumentError(f"values is a {type_name(values)}; give a dict of symbols")
            for symbol, value in values.items():
                fresh.set_value(symbol, value)
        for symbol, value in named.items():
            fresh.set_value(symbol, value)
        fresh.logical.symbols = FDXSymEnv(fresh.count, 0, &fresh.values[0])
        for i in range(format.live_count):
            fresh.lengths[format.live_axes[i]] = live_length(
                &format.extents[i], &fresh.logical.symbols
            )
        if type(tensor.owner) is Tensor and tensor.releaser == NULL:
            result.owner = tensor.owner  # Binding in a loop must not grow a chain.
        result.layout.traits &= ~COPIED
        result.attached = amend(tensor.attached, tensor.dl.device)
        result.attached.meaning = fresh
        return result

    cdef int set_value(self, object symbol, object value) except -1:
        """Keep the values sorted by id, as FDXSymEnv demands."""
        cdef FDXSymBinding binding = FDXSymBinding(0, 0, 0)
        cdef uint32_t at = 0, later
        known = self.format.symbol_ids.get(symbol)
        if known is None:
            raise BadArgumentError(
                f"this Tensor has no symbol {symbol!r}; it has {symbol_names(self.format)}"
            )
        binding.sym_id = known
        try:
            binding.value = value if type(value) is int else index(value)
        except OverflowError:
            raise errors.ExtentOutOfRange(
                "V14", f"{symbol} is {value}; a symbol's value lies in [0, 2**64)"
            ) from None
        except TypeError:
            raise BadArgumentError(f"{symbol} is {value!r}; it must be an integer") from None
        while at < self.count and self.values[at].sym_id < binding.sym_id:
            at += 1
        if at == self.count or self.values[at].sym_id != binding.sym_id:
            if self.count == MAX_SYMBOLS:
                raise MalformedTensorError("a consumer has written to this Tensor's symbols")
            for later in range(self.count, at, -1):
                self.values[later] = self.values[later - 1]
            self.count += 1
        self.values[at] = binding
        return 0


def known_length(length):
    return None if length == UNKNOWN else length


cdef inline const FDXSymBinding* find_value(const FDXSymEnv* symbols, uint32_t symbol) noexcept:
    cdef uint32_t i
    for i in range(symbols.count):
        if symbols.bindings[i].sym_id == symbol:
            return &symbols.bindings[i]
    return NULL


cdef int64_t live_length(const FDXExtent* extent, const FDXSymEnv* symbols) except -2:
    """Rules V17 and V14. The length is UNKNOWN while one of its symbols has no value."""
    cdef const FDXSymBinding* found
    cdef object total, product
    cdef int i
    if extent.kind == FDX_EXTENT_RANGE:
        found = find_value(symbols, extent.sym_id)
        if found == NULL:
            return UNKNOWN
        if extent.min <= found.value <= extent.capacity:
            return found.value
        total = found.value
    else:
        total = extent.affine.c0
        for i in range(extent.affine.term_count):
            found = find_value(symbols, extent.affine.terms[i].sym_id)
            if found == NULL:
                return UNKNOWN
            product = <object>extent.affine.terms[i].coeff * <object>found.value
            total += product
            if total >= INT128_LIMIT or total < 0 and -total > INT128_LIMIT:
                raise errors.AffineOverflow("V17", "the terms of a live length overflow 128 bits")
        if extent.min <= total <= extent.capacity:
            return total
    raise errors.ExtentOutOfRange(
        "V17" if total < 0 or total >> 64 else "V14",
        f"the live length would be {total}; it must lie between {extent.min} and {extent.capacity}",
    )


cdef list symbol_names(Format format):
    names = {symbol: name for name, symbol in format.assembly.symbol_ids.items()}
    symbols = sorted(set(format.symbol_ids.values()))
    return list(map(names.get, symbols, symbols))


cdef object unbound(Binding binding, int axis):
    missing = []
    for name in symbol_names(binding.format):
        if find_value(&binding.logical.symbols, binding.format.symbol_ids[name]) == NULL:
            missing.append(name)
    return errors.UnboundSymbol(
        "V14", f"the length of axis {axis} is unknown; give {missing} values with Tensor.bind"
    )
