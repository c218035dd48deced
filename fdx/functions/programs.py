"""A user's function for one signature, as a flat function of arrays, and its derivatives.

A derivative is a Program too, so a caller that can run one can differentiate to any order.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from fdx.core.dtypes import DType, as_dtype
from fdx.errors import AutogradError, BadArgumentError
from fdx.functions.structure import ARRAY, Structure, arrays_at, flatten, is_array, rebuild

Mask = tuple[bool, ...]
Flat = Callable[..., Sequence[Any]]
"""From arrays to a list of arrays."""


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, array: Any) -> "Spec":
        return cls(tuple(map(int, array.shape)), as_dtype(array.dtype))

    @property
    def is_differentiable(self) -> bool:
        return "float" in self.dtype.name or "complex" in self.dtype.name

    def narrowed(self) -> "Spec":
        """As JAX holds integers without jax_enable_x64. Floats are never narrowed."""
        name = self.dtype.name
        return Spec(self.shape, as_dtype(name[:-2] + "32")) if name.endswith("int64") else self

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Wrapped:
    """What the user gave to for_torch or for_jax."""

    function: Callable[..., Any]
    name: str
    takes: str
    outputs: Any
    backward: Callable[..., Any] | None


class Program:
    """By itself, a function that no framework can see into: NumPy's, CuPy's or a kernel.

    Attributes:
        run: The function, on arrays of the library that it `takes`.
        outputs: None if they are known only once it has run.
        result: The structure of the user's result, or None as for `outputs`.
        pull_back: Makes the flat form of the user's `backward`, for the masks of vjp().
        derived: For a derivative, its base and the arguments of vjp() or jvp().
    """

    skips_zeros = False
    """Whether vjp() can leave out the gradient of an output that was not used."""
    only_reads = False
    """Whether `run` is known not to write to its arguments."""

    def __init__(
        self,
        name: str,
        takes: str,
        run: Flat,
        inputs: tuple[Spec, ...],
        outputs: tuple[Spec, ...] | None,
    ) -> None:
        self.name, self.takes, self.run, self.inputs, self.outputs = (
            name,
            takes,
            run,
            inputs,
            outputs,
        )
        self.result: Structure | None = None
        self.pull_back: Callable[[Mask, Mask], Flat] | None = None
        self.derived: tuple[Program, Mask, Mask | None] | None = None
        self._derivatives: dict[tuple[Mask, Mask | None], Program] = {}

    def __repr__(self) -> str:
        return self.name

    def vjp(self, wrt: Mask, given: Mask) -> "Program":
        """From the inputs and the gradients of the `given` outputs, to those of the `wrt` inputs.

        Complex gradients are as in torch, and so the conjugates of JAX's.
        """
        return self._derivatives.get((wrt, given)) or self._derive(wrt, given)

    def jvp(self, wrt: Mask) -> "Program":
        """From the inputs and the tangents of the `wrt` ones, to each differentiable output's."""
        return self._derivatives.get((wrt, None)) or self._derive(wrt, None)

    def batched(self, mask: Mask, size: int) -> "tuple[Program, Mask] | None":
        """The program with a leading axis on each output, and the inputs that then need one.

        Those are at least the ones in `mask`. None means that the caller must loop.
        """
        return None

    def require_gradient(self) -> None:
        if self.pull_back is not None:
            return
        if self.derived is not None:
            raise AutogradError(
                f"{self.name} cannot be differentiated, since backward= takes {self.takes} arrays "
                "and gives only the first derivative; write it in JAX or torch for more"
            )
        raise AutogradError(
            f"{self.name} takes {self.takes} arrays, and so has no gradient; pass backward=, or "
            "cut its arguments from the gradient with detach() or jax.lax.stop_gradient"
        )

    def refuse_forward_mode(self, *_: Any) -> Sequence[Any]:
        raise AutogradError(
            f"{self.name} has no forward-mode derivative, since backward= gives only the reverse "
            "mode; use grad, vjp or jacrev"
        )

    def _derive(self, wrt: Mask, given: Mask | None) -> "Program":
        self.require_gradient()
        chosen, outputs = tuple(compress(self.inputs, wrt)), self.outputs or ()
        if given is None:
            run = self.refuse_forward_mode if self.pull_back else self._forward_mode(wrt)
            tangents = tuple(spec for spec in outputs if spec.is_differentiable)
            program = self._like(f"the tangent of {self.name}", run, self.inputs + chosen, tangents)
        else:
            run = (self.pull_back or self._reverse_mode)(wrt, given)
            inputs = self.inputs + tuple(compress(outputs, given))
            program = self._like(f"the gradient of {self.name}", run, inputs, chosen)
        program.derived = self, wrt, given
        return self._derivatives.setdefault((wrt, given), program)

    def _like(
        self, name: str, run: Flat, inputs: tuple[Spec, ...], outputs: tuple[Spec, ...]
    ) -> "Program":
        return type(self)(name, self.takes, run, inputs, outputs)

    def _reverse_mode(self, wrt: Mask, given: Mask) -> Flat:
        raise NotImplementedError

    def _forward_mode(self, wrt: Mask) -> Flat:
        raise NotImplementedError


def spread(mask: Mask, values: Iterable[Any], others: Sequence[Any] | None = None) -> list[Any]:
    """`values` in the places that `mask` picks, and elsewhere the items of `others`, or None."""
    rest = iter(values)
    return [next(rest) if picked else others and others[index] for index, picked in enumerate(mask)]


def with_leading_axis(specs: Sequence[Spec], mask: Iterable[bool], size: int) -> tuple[Spec, ...]:
    return tuple(
        Spec((size, *spec.shape), spec.dtype) if picked else spec
        for spec, picked in zip(specs, mask, strict=False)
    )


def on_arrays(function: Callable[..., Any], arguments: Structure) -> Callable[..., Any]:
    """`function` as a function of only the arrays in its `arguments`, which are (args, kwargs)."""
    (_, _, positional), (_, _, named) = arguments[2]
    if not named and all(child == ARRAY for child in positional):
        return function

    def call(*arrays: Any) -> Any:
        args, kwargs = rebuild(arguments, iter(arrays))
        return function(*args, **kwargs)

    return call


def flatten_result(name: str, value: Any, numbers: bool = False) -> tuple[Structure, list[Any]]:
    arrays: list[Any] = []
    structure = flatten(value, arrays, numbers)
    if not arrays:
        raise BadArgumentError(f"{name} gives no array, but {value!r}; it must return its results")
    return structure, arrays


def declared_outputs(
    wrapped: Wrapped, arguments: Structure, stand_ins: Sequence[Any]
) -> tuple[Structure, tuple[Spec, ...]]:
    """What `outputs=` says for arguments with the shapes and dtypes of `stand_ins`."""
    value = wrapped.outputs
    if callable(value) and not is_array(value):
        value = on_arrays(value, arguments)(*stand_ins)
    arrays: list[Any] = []
    structure = flatten(value, arrays)
    if not arrays:
        raise BadArgumentError(
            f"outputs= gives {value!r}; it needs objects with a shape and a dtype, such as arrays"
        )
    return structure, tuple(map(Spec.of, arrays))


def build_program(
    kind: type[Program],
    wrapped: Wrapped,
    arguments: Structure,
    inputs: tuple[Spec, ...],
    result: Structure | None,
    outputs: tuple[Spec, ...] | None,
) -> Program:
    """The Program that calls the user's function. Without `result`, its first run tells."""
    call, what = on_arrays(wrapped.function, arguments), f"the result of {wrapped.name}"
    array_type = None

    def run(*arrays: Any) -> Sequence[Any]:
        nonlocal array_type
        value = call(*arrays)
        if type(value) is array_type:
            return [value]
        if program.result is None:
            program.result = flatten_result(wrapped.name, value, numbers=True)[0]
        found = arrays_at(program.result, value, what)
        if program.result == ARRAY:
            array_type = type(value)
        return found

    program = kind(wrapped.name, wrapped.takes, run, inputs, outputs)
    program.result = result
    attach_backward(program, wrapped, arguments)
    return program


def attach_backward(program: Program, wrapped: Wrapped, arguments: Structure) -> None:
    backward, what = wrapped.backward, f"the result of backward= for {wrapped.name}"
    if backward is None:
        return
    positional, count = arguments[2][0][2], len(program.inputs)

    def pull_back(wrt: Mask, given: Mask) -> Flat:
        def run(*arrays: Any) -> Sequence[Any]:
            args, kwargs = rebuild(arguments, iter(arrays[:count]))
            upstream = rebuild(program.result, iter(spread(given, arrays[count:])))
            value = backward(upstream, *args, **kwargs)
            return _gradients(positional, value, wrt, what)

        return run

    program.pull_back, program.skips_zeros = pull_back, False


def _gradients(positional: Sequence[Structure], value: Any, wrt: Mask, what: str) -> list[Any]:
    """backward= gives a tuple for the first few positional arguments, or else the first one's."""
    values = value if type(value) is tuple else (value,)
    if len(values) > len(positional):
        raise BadArgumentError(
            f"{what} has {len(values)} gradients for {len(positional)} positional arguments"
        )
    found = [
        array
        for structure, item in zip(positional, values, strict=False)
        for array in arrays_at(structure, item, what, partial=True)
    ]
    found += [None] * (len(wrt) - len(found))
    for index in compress(range(len(wrt)), wrt):
        if found[index] is None:
            raise AutogradError(
                f"{what} has no gradient for array {index} of the arguments, which needs one; "
                "pass that array by position and return its gradient, or cut it from the gradient"
            )
    return list(compress(found, wrt))
