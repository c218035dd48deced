"""A torch function as a Program: traced with fake tensors, and differentiated by autograd.

torch.func would compose more simply, but it refuses every autograd.Function that has no
setup_context, and most custom kernels are such.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any

import torch

from fdx.errors import AutogradError, BadArgumentError, UnsupportedDTypeError
from fdx.functions.programs import (
    Flat,
    Mask,
    Program,
    Spec,
    Wrapped,
    build_program,
    flatten_result,
    on_arrays,
    spread,
    with_leading_axis,
)
from fdx.functions.structure import Structure
from fdx.functions.torch_watch import Watcher, random_state, run_on_fakes


class TorchProgram(Program):
    skips_zeros = True
    device: str | None = None
    """Where it ran with fake tensors; None if it was never traced."""

    def batched(self, mask: Mask, size: int) -> tuple[Program, Mask] | None:
        if self.derived is not None:
            return self._batched_derivative(mask, size, *self.derived)
        if self.device is None or self.pull_back is not None:
            return None
        run = torch.vmap(self.run, tuple(0 if picked else None for picked in mask))
        inputs = with_leading_axis(self.inputs, mask, size)
        try:
            run_on_fakes(run, inputs, self.device)
        except Exception:  # torch cannot batch it, whatever the reason, and a loop can.
            return None
        outputs = with_leading_axis(self.outputs or (), repeat(True), size)
        program = TorchProgram(self.name, "torch", run, inputs, outputs)
        program.device, program.only_reads = self.device, True
        return program, mask

    def require_gradient(self) -> None:
        pass

    def _batched_derivative(
        self, mask: Mask, size: int, base: Program, wrt: Mask, given: Mask | None
    ) -> tuple[Program, Mask] | None:
        """The derivative of the batch. Each example needs a copy of what is differentiated."""
        found = base.batched(tuple(a or b for a, b in zip(mask, wrt, strict=False)), size)
        if found is None:
            return None
        batch, needed = found
        program = batch.jvp(wrt) if given is None else batch.vjp(wrt, given)
        return program, needed + (True,) * (len(mask) - len(needed))

    def _like(self, name: str, run: Flat, inputs: Any, outputs: Any) -> Program:
        program = super()._like(name, run, inputs, outputs)
        program.only_reads = self.only_reads and self.pull_back is None
        return program

    def _reverse_mode(self, wrt: Mask, given: Mask) -> Flat:
        def run(*tensors: Any) -> Sequence[Any]:
            is_nested = torch.is_grad_enabled()  # Another derivative is taken of this one.
            with torch.enable_grad():
                leaves, results = self._record(tensors[: len(wrt)], wrt, given, is_nested)
                return self._gradients(results, leaves, tensors[len(wrt) :], is_nested)

        return run

    def _forward_mode(self, wrt: Mask) -> Flat:
        """A gradient is linear in the upstream one, so its own gradient gives the tangent."""
        kept = tuple(spec.is_differentiable for spec in self.outputs or ())

        def run(*tensors: Any) -> Sequence[Any]:
            is_nested = torch.is_grad_enabled()
            with torch.enable_grad():
                leaves, results = self._record(tensors[: len(wrt)], wrt, kept, is_nested)
                upstream = [torch.ones_like(result, requires_grad=True) for result in results]
                gradients = self._gradients(results, leaves, upstream, True)
                return self._gradients(gradients, upstream, tensors[len(wrt) :], is_nested)

        return run

    def _record(
        self, inputs: Sequence[Any], wrt: Mask, kept: Mask, is_nested: bool
    ) -> tuple[list[Any], list[Any]]:
        """Run it again, under autograd. Return the inputs to differentiate, and the results."""
        leaves = [_tracked(tensor, is_nested) for tensor in compress(inputs, wrt)]
        # Autograd forbids a write to a leaf.
        chosen = leaves if self.only_reads else [leaf.clone() for leaf in leaves]
        arguments = spread(wrt, chosen, inputs)
        before = random_state(leaves[0].device)
        results = list(compress(self.run(*arguments), kept))
        if random_state(leaves[0].device) != before:  # Another thread may have drawn them.
            self._refuse_randomness(arguments)
        if self.derived is None and not any(getattr(x, "requires_grad", 0) for x in results):
            raise AutogradError(
                f"the result of {self.name} does not depend on its arguments through autograd; "
                "pass backward=, or cut them from the gradient with jax.lax.stop_gradient"
            )
        return leaves, results

    def _refuse_randomness(self, arguments: Sequence[Any]) -> None:
        with Watcher() as watcher:
            self.run(*arguments)
        if watcher.random_operator is not None:
            raise AutogradError(
                f"{self.name} draws random numbers in {watcher.random_operator}, and its gradient "
                "would be that of another draw; call eval() on a module with dropout, or draw "
                "them in JAX and pass them as an argument"
            )

    def _gradients(
        self, results: Sequence[Any], leaves: Sequence[Any], upstream: Sequence[Any], again: bool
    ) -> Sequence[Any]:
        """With `again`, the gradients will be differentiated in turn."""
        used = [result.requires_grad for result in results]
        if not any(used):
            return [torch.zeros_like(leaf) for leaf in leaves]
        results, upstream = list(compress(results, used)), list(compress(upstream, used))
        if again:
            upstream = [_tracked(gradient, True) for gradient in upstream]
        hooks = self._check_custom_steps(results) if again else []
        try:
            # On this thread, which has XLA's stream, and which the engine's own may be waiting for.
            with torch.autograd.set_multithreading_enabled(False):
                gradients: Sequence[Any] = torch.autograd.grad(
                    results, leaves, upstream, create_graph=again, materialize_grads=True
                )
        finally:
            for hook in hooks:
                hook.remove()
        return gradients

    def _check_custom_steps(self, results: Sequence[Any]) -> list[Any]:
        """Autograd would take a backward step that it cannot record to be constant."""
        hooks, seen, nodes = [], set(), [result.grad_fn for result in results]
        while nodes:
            node = nodes.pop()
            if node is not None and node not in seen:
                seen.add(node)
                nodes += [following for following, _ in node.next_functions]
                if isinstance(node, torch.autograd.function.BackwardCFunction):
                    hooks.append(node.register_hook(partial(self._require_record, node.name())))
        return hooks

    def _require_record(self, step: str, gradients: Any, upstream: Any) -> None:
        if not any(x is not None and x.requires_grad for x in upstream):
            return
        for gradient in gradients:
            if gradient is not None and (
                gradient.grad_fn.name().endswith("::Error")
                if gradient.grad_fn
                else not gradient.requires_grad
            ):
                raise AutogradError(
                    f"{self.name} has only a first derivative in reverse mode, since autograd "
                    f"cannot differentiate {step}"
                )


def trace_torch(
    wrapped: Wrapped, arguments: Structure, inputs: tuple[Spec, ...], devices: Sequence[str]
) -> Program:
    """The arguments' device is not known yet, and must be that of the function's own tensors."""
    call = on_arrays(wrapped.function, arguments)
    errors: list[Exception] = []
    for device in devices:
        try:
            value, written = run_on_fakes(call, inputs, device)
            break
        except (BadArgumentError, UnsupportedDTypeError):
            raise
        except Exception as error:
            errors.append(error)
    else:
        raise BadArgumentError(
            f"{wrapped.name} failed on fake tensors, with {type(errors[0]).__name__}: {errors[0]}\n"
            "If it needs real values, pass outputs= to give the shapes of its results"
        ) from errors[0]
    result, found = flatten_result(wrapped.name, value)
    outputs = tuple(map(Spec.of, found))
    program = build_program(TorchProgram, wrapped, arguments, inputs, result, outputs)
    assert isinstance(program, TorchProgram)
    if any(written):
        program.run = partial(_with_copies, program.run, written)
    program.device, program.only_reads = device, True
    return program


def _with_copies(run: Callable[..., Any], written: Mask, *tensors: Any) -> Any:
    return run(*spread(written, (x.clone() for x in compress(tensors, written)), tensors))


def _tracked(tensor: Any, keeps_history: bool) -> Any:
    """A tensor of its own, so that the gradient for it counts only what is done from here on."""
    if keeps_history and tensor.requires_grad:
        return tensor.view_as(tensor)
    return tensor.detach().requires_grad_()
