from typing import Any, final

from fdx.functions.programs import Program

@final
class Callback:
    def __init__(self, program: Program) -> None: ...
    def __call__(self, context: Any, *buffers: Any) -> None: ...
