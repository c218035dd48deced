from typing import Any, final

@final
class Snapshot:
    faults: list[tuple[Any, ...]]
    version: tuple[int, int] | None
    deleter: int | None
    device: tuple[int, int] | None
    dtype: tuple[int, int, int] | None
    dtype_name: str | None
    shape: tuple[int, ...] | None
    strides: tuple[int, ...] | None
    flags: int
    data: int
    byte_offset: int
    from_fdx: bool
    reversed: bool
    dense: bool
    sound: bool
    span: tuple[int, int] | None

def accessible(address: int, writing: bool = False) -> bool: ...
def inspect_capsule(capsule: object) -> Snapshot: ...
def locate_on_cuda(address: int, device: int) -> tuple[str, int, int]: ...
