from typing_extensions import disjoint_base

from fdx.core.stream import Stream

@disjoint_base
class Reader: ...

@disjoint_base
class Framework(Reader):
    @property
    def name(self) -> str: ...
    def current_stream(self, device: int) -> Stream | None: ...
