KINDS: dict[str, int]
GGML_TYPES: dict[str, int]
GGML_BLOCKS: dict[int, tuple[int, int]]
