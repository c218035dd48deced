"""Fuzz fdx with coverage feedback, under AddressSanitizer and UndefinedBehaviorSanitizer.

A crash, a hang, a wrong value, or an error that is not a refusal is a finding. Needs Linux, Clang
and the package atheris. The build, the corpus and the findings are kept in build/fuzz.
"""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from fuzzing import TARGETS
from variants import ROOT, build_variant

WORK = ROOT / "build" / "fuzz"
SOURCE = WORK / "source"
LIMITS = ["-rss_limit_mb=2048", "-malloc_limit_mb=2048", "-timeout=100"]
# An input is a list of choices, so even the first ones need room for a whole case.
SETTINGS = ["-max_len=512", "-len_control=0", "-detect_leaks=0", "-print_final_stats=1"]


def fuzz(target: str, seconds: float, arguments: list[str]) -> bool:
    """Whether the target ran without a finding."""
    corpus = WORK / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    # Python is not instrumented, so the runtime is preloaded. It needs libstdc++ to see C++ throws.
    runtime = Path(import_module("atheris").path(), "asan_with_fuzzer.so")
    variables = {
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "PYTHONPATH": str(SOURCE / "tools"),
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=64:malloc_context_size=4",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    flags = [argument for argument in arguments if argument.startswith("-")]
    inputs = [os.path.abspath(argument) for argument in arguments if argument not in flags]
    command = [sys.executable, "-m", "fuzzing", target, str(seconds), *LIMITS, *SETTINGS]
    command += [f"-artifact_prefix={WORK}/{target}-", *flags, *(inputs or [str(corpus)])]
    return subprocess.run(command, cwd=SOURCE, env=os.environ | variables).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other arguments go to libFuzzer. The file of a finding repeats that input alone.",
    )
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: each in turn")
    parser.add_argument("--seconds", type=float, default=600, help="CPU time for each target")
    options, for_libfuzzer = parser.parse_known_args()
    compiler = str(ROOT / "tools" / "fuzzing" / "cc")
    build_variant(SOURCE, CC=compiler, CXX=compiler)
    targets = options.target or TARGETS
    failed = [target for target in targets if not fuzz(target, options.seconds, for_libfuzzer)]
    print(f"FAILED: {', '.join(failed)}" if failed else f"passed: {', '.join(targets)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
