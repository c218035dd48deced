from fdx.frameworks.base import Reader

capsule_reader: Reader
producer_reader: Reader

def table_reader(kind: type) -> Reader | None: ...
