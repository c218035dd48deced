from typing import Any, final

from fdx.sharing.files import File

@final
class Resource:
    @property
    def value(self) -> Any: ...

def acquire(
    gpu: int,
    function: str,
    arguments: tuple[Any, ...],
    release: str,
    extra: tuple[Any, ...] = ...,
    keeper: object = None,
) -> Resource: ...
def export_file(gpu: int, function: str, handle: Any) -> File: ...
def as_struct(kind: str, data: bytes) -> Any: ...
def as_bytes(struct: Any) -> bytes: ...
