from typing import final

from fdx.frameworks.base import Reader

@final
class BufferReader(Reader):
    def __init__(self, array: object) -> None: ...

interface_reader: Reader
