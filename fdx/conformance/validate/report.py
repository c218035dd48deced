"""What `validate` returns, and its forms for a terminal, a notebook and a program."""

import json
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any

from fdx.conformance.validate.findings import Finding
from fdx.core.device import Device


@dataclass(repr=False)
class Report:
    """What `validate` found in one tensor. It prints as text, and in a notebook as a table.

    The fields of the tensor are None where it could not be read.

    Attributes:
        findings: The errors, and then the warnings.
        unchecked: What could not be checked here, and why.
        version: The major and minor version, or None for a legacy capsule.
        shape: The extents.
        strides: The strides, in elements, or None if they are NULL.
        dtype: The name of the element type.
        device: The device type and id.
        flags: The bits of the versioned struct.
        deleter_library: The path of the shared library that holds the deleter.
        deleter_is_fdx: Whether the deleter is fdx's.

    Examples:
        >>> import numpy as np
        >>> import fdx
        >>> report = fdx.validate(np.zeros((2, 3), np.float32))
        >>> report.ok, report.dtype, report.shape
        (True, 'float32', (2, 3))
    """

    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    version: tuple[int, int] | None = None
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    dtype: str | None = None
    device: tuple[int, int] | None = None
    flags: int = 0
    deleter_library: str | None = None
    deleter_is_fdx: bool = False

    @property
    def errors(self) -> list[Finding]:
        """The findings that break the standard."""
        return [found for found in self.findings if found.severity == "error"]

    @property
    def ok(self) -> bool:
        """Whether the tensor keeps the standard. Warnings do not count."""
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """The attributes and `ok`, as plain data."""
        findings = [found._asdict() for found in self.findings]
        return {"ok": self.ok, **asdict(self), "findings": findings}

    def to_json(self) -> str:
        """The result of `to_dict`, as JSON."""
        return json.dumps(self.to_dict(), indent=2)

    def __repr__(self) -> str:
        return "\n  ".join([self._verdict(), *self._notes(), *map(str, self.findings)])

    def _repr_html_(self) -> str:
        notes = "".join(f"<br>{escape(note)}" for note in self._notes())
        rows = "".join(
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
            + "</tr>"
            for tag, cells in [("th", Finding._fields), *(("td", row) for row in self.findings)]
        )
        table = f"<table>{rows}</table>" if self.findings else ""
        return f"<div><p><b>{self._verdict()}</b>{notes}</p>{table}</div>"

    def _verdict(self) -> str:
        errors = len(self.errors)
        counts = ((errors, "error"), (len(self.findings) - errors, "warning"))
        tally = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
        return f"{'Valid' if self.ok else 'Invalid'} DLPack tensor: {tally}"

    def _notes(self) -> list[str]:
        notes = []
        if self.device is not None:
            form = "legacy" if self.version is None else "version {}.{}".format(*self.version)
            notes.append(
                f"{self.dtype or 'unknown dtype'} on {Device(*self.device)}, shape {self.shape}, "
                f"strides {self.strides}, {form}, flags {self.flags:#x}"
            )
        if self.deleter_library is not None:
            owner = "fdx's" if self.deleter_is_fdx else "not fdx's"
            notes.append(f"deleter in {self.deleter_library} ({owner})")
        return notes + [f"not checked: {reason}" for reason in self.unchecked]
