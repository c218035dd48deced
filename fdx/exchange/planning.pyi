from types import ModuleType
from typing import Literal, NamedTuple

from fdx.capability.levels import SupportLevel

class Plan(NamedTuple):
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
) -> Plan: ...
