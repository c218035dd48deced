from typing import final

@final
class Stream: ...
