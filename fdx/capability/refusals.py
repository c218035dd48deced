"""What Backend.require raises."""

from fdx.capability.entries import Axis, BackendId
from fdx.core.dtypes import DType
from fdx.errors import ExchangeError


class CapabilityError(ExchangeError):
    """A required capability is not known to be there."""

    _verdict = "cannot confirm"
    _remedy = "choose another dtype or backend"

    def __init__(
        self, backend: BackendId, op: str, dtype: DType, axis: Axis, note: str = ""
    ) -> None:
        super().__init__(backend, op, dtype, axis, note)  # As args, so that it pickles.
        self.backend, self.op, self.dtype, self.axis, self.note = backend, op, dtype, axis, note

    def __str__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return (
            f"backend {self.backend} {self._verdict} {self.op} for {self.dtype} "
            f"on the axis {self.axis}{note}; {self._remedy}"
        )


class UnsupportedOperationError(CapabilityError):
    """The backend has no entry for the operation and dtype, or the axis is unsupported."""

    _verdict = "does not support"


class NotProbedError(CapabilityError):
    """The answer is unknown: the operation may work or not."""

    _verdict = "was not probed on"
    _remedy = "try the operation itself"
