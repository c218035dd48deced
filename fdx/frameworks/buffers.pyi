from fdx.frameworks.base import Reader

buffer_reader: Reader
interface_reader: Reader
