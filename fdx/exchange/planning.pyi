from types import ModuleType
from typing import Literal, NamedTuple

from fdx.capability.levels import SupportLevel

class Plan(NamedTuple):
    """What a conversion would do, as `fdx.plan` says.

    Attributes:
        level: `NATIVE` if it shares, `FALLBACK_COPY` if it copies, or `UNSUPPORTED` if it refuses.
        reason: Why, in words.
    """

    level: SupportLevel
    reason: str

def plan(
    x: object,
    target: str | ModuleType,
    /,
    *,
    copy: bool | None = None,
    device: object = None,
    allow_readonly: bool = False,
    dtype: object = None,
    order: Literal["C", "F"] | None = None,
) -> Plan:
    """Say whether `fdx.to` would share, copy or refuse, and why. Nothing is converted or consumed.

    The values are not read, so a cast that is planned may still be refused.

    Args:
        x: The array to convert.
        target: The library, by its name or its module.
        copy: As for `fdx.to`.
        device: As for `fdx.to`.
        allow_readonly: As for `fdx.to`.
        dtype: As for `fdx.to`.
        order: As for `fdx.to`.

    Returns:
        A `fdx.Plan`. For a refusal its level is `UNSUPPORTED`, and its reason is the message.

    Raises:
        BadArgumentError: The target or a keyword is not understood.

    Examples:
        >>> import torch
        >>> fdx.plan(np.arange(4), "torch").level
        <SupportLevel.NATIVE: 2>
        >>> level, reason = fdx.plan(np.arange(4)[::-1], "torch")
        >>> level.name, reason
        ('FALLBACK_COPY', 'torch cannot take the negative strides (-1,)')
    """
