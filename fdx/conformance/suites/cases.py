"""What a case is, and how it is run."""

import gc
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import arrays, steps
from fdx.conformance.suites.steps import Blocked, Step
from fdx.conformance.suites.verdicts import Failure, Skipped, Unsupported, Verdict
from fdx.conformance.validate.validation import summarize


class Case(NamedTuple):
    """A call of `function(adapter, **arguments)`. The arguments are literals."""

    id: str
    function: Callable[..., None]
    arguments: dict[str, Any]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def run(self, adapter: Adapter) -> Verdict:
        """Run it in this process."""
        steps.enter(steps.SETTING_UP)
        verdict = self._judge(adapter)
        gc.collect()  # A crash on release belongs to this case, not to the next.
        return verdict

    def _judge(self, adapter: Adapter) -> Verdict:
        try:
            self._prepare(adapter)
            self.function(adapter, **self.arguments)
        except Skipped as reason:
            return Verdict("skipped", str(reason))
        except Unsupported as reason:
            return Verdict("unsupported", str(reason))
        except Blocked as reason:
            return Verdict.of_fault(Step(reason.step, False), "form", reason.reason)
        except Failure as fault:
            return Verdict.of_fault(steps.current, fault.harm, fault.cause, fault.particulars)
        except Exception as error:
            return Verdict.of_fault(steps.current, "form", f"it raised {summarize(error)}")
        return Verdict("pass")

    def _prepare(self, adapter: Adapter) -> None:
        needed = "from_dlpack" if self.id.startswith("consumer") else "from_numpy"
        if getattr(adapter, needed) is None:
            raise Skipped(f"the adapter has no {needed}")
        if adapter.from_numpy is not None:
            exports = hasattr(arrays.rehearse(adapter), "__dlpack__")
            if needed == "from_numpy" and not exports and self.id != "producer.capsule.plain":
                raise Skipped("its arrays have no __dlpack__")

    def script(self, target: str) -> str:
        """Python that runs this case alone, with no isolation."""
        module = self.function.__module__.rpartition(".")[2]
        arguments = "".join(f", {name}={value!r}" for name, value in self.arguments.items())
        return (
            f"# {self.summary}\n"
            "from fdx.conformance import load_adapter, suites\n"
            f"suites.{module}.{self.function.__name__}(load_adapter({target!r}){arguments})\n"
        )


def case(name: str, function: Callable[..., None], /, **arguments: Any) -> Case:
    return Case(name, function, arguments)
