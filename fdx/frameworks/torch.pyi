from fdx.frameworks.base import Framework

framework: Framework
ARRAY_TYPES: tuple[type, ...]
