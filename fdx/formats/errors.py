"""The errors of the FDX validators. Each is an ExchangeError, and names its rule."""

from fdx.errors import HiddenMeaningError, MalformedTensorError, type_name


class ValidationError(MalformedTensorError, ValueError):
    """A description breaks a rule of FDX. `rule` is its name, such as "V6"."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(rule, message)
        self.rule, self.message = rule, message

    def __str__(self) -> str:
        return f"{self.message} (FDX rule {self.rule})"


class BadMagic(ValidationError):
    """The struct is not a sidecar."""


class UnsupportedVersion(ValidationError):
    """The sidecar's version, or a flag or code that it needs, is unknown."""


class StructBytesTooSmall(ValidationError):
    """The sidecar is shorter than version 1 defines."""


class FlagFieldIncoherent(ValidationError):
    """A flag, a count or a role disagrees with the fields that it stands for."""


class DishonestBase(ValidationError):
    """The base would mislead a consumer that ignores the sidecar."""


class BadSubByte(ValidationError):
    """The element type, its width and its packing do not fit together."""


class QuantIncoherent(ValidationError):
    """The quantization lacks something that its family needs."""


class QuantRegimeViolation(ValidationError):
    """The quantization uses something that belongs to another family."""


class ScaleShapeMismatch(ValidationError):
    """The scales or zero points do not match the blocks of the shape."""


class BufferRefOutOfRange(ValidationError):
    """A buffer is missing, starts past its end, or overlaps another."""


class ExtentMismatch(ValidationError):
    """An extent disagrees with its axis or with its own kind."""


class CapacityNotBacked(ValidationError):
    """The memory is smaller than the shape needs."""


class BundleOverlap(ValidationError):
    """A slot leaves the bundle, meets another, or has no usable type."""


class NullStrides(ValidationError):
    """The base has axes, but no shape or no strides."""


class Misaligned(ValidationError):
    """An address is not aligned as FDX or its element type demands."""


class StrideRangeOutOfBounds(ValidationError):
    """A shape and its strides reach outside the memory."""


class UnboundSymbol(ValidationError):
    """A live length needs a symbol that has no value."""


class ExtentOutOfRange(ValidationError):
    """A live length lies outside its bounds."""


class PointerInSerializedForm(ValidationError):
    """A stored description holds an address."""


class AffineTooManyTerms(ValidationError):
    """An affine extent has more than four terms."""


class AffineMalformed(ValidationError):
    """An affine extent repeats a symbol, or has stray terms."""


class AffineDegenerate(ValidationError):
    """An affine extent is only a constant or only a symbol."""


class AffineOverflow(ValidationError):
    """An affine extent overflows 128 bits."""


class GatherIncoherent(ValidationError):
    """The parts of a paged description disagree."""


class UnsupportedGatherKind(ValidationError):
    """The kind of gather is unknown."""


class BlockIdOutOfRange(ValidationError):
    """A block table names a block that the pool does not have."""


class GatherAddressOverflow(ValidationError):
    """A gathered tensor would not fit in the address space."""


def cannot_describe(obj: object, variant: str) -> HiddenMeaningError:
    return HiddenMeaningError(
        f"fdx cannot describe a {type_name(obj)} with {variant}; dequantize it in its own library"
    )
