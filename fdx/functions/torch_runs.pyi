from collections.abc import Callable, Sequence
from typing import Any

from fdx.functions.programs import Program

def run_jax(compiled: Callable[[Any], Any], tensors: Sequence[Any]) -> tuple[Any, ...]: ...
def run_opaque(program: Program, tensors: Sequence[Any]) -> tuple[Any, ...]: ...
