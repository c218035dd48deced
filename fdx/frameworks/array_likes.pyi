from collections.abc import Callable
from typing import Any, final

literal_reader: StandInReader

@final
class StandInReader:
    def __init__(self, stand_in: Callable[[Any], Any], writes_anyway: bool = False) -> None: ...
