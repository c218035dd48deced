from fdx.frameworks.base import Reader

reader: Reader
ARRAY_TYPES: tuple[type, ...]
