from typing import final

from fdx.sharing.errors import SharingError

@final
class File:
    @property
    def number(self) -> int: ...

def adopt(number: int) -> File: ...
def gone(pid: int) -> SharingError: ...
