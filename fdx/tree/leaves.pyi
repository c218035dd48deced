from fdx.core.tensor import Tensor
from fdx.tree.structure import Structure

def read_leaves(structure: Structure, copy: bool | None) -> list[Tensor]: ...
