from typing import final

from fdx.frameworks.base import Framework, Reader

@final
class ScalarReader(Reader):
    def __init__(self, scalar: object) -> None: ...

framework: Framework
