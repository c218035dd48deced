"""A C++ function of three matrices with fdx's views, against the binding library's own arrays.

It builds two extensions into build/kernels. With --gpu, the arrays are on a GPU.
"""

import argparse

from signatures import MATMUL_SHAPES, build_casters, compare, kinds
from timing import describe_machine, heading

FUNCTIONS = {
    "by_reference": "views by reference",
    "by_value": "views by value",
    "checked": "fdx::checked, with shared shapes",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    gpu = parser.parse_args().gpu
    describe_machine("numpy", "torch", "nanobind", "pybind11")
    # pybind11 has no array type of its own for a GPU.
    for binder, own in [("nanobind", "ndarray"), *[("pybind11", "array_t")] * (not gpu)]:
        bound = build_casters(binder)
        heading(binder, "Work", "fdx", own, "Ratio")
        for name, new in kinds(gpu):
            arguments = [tuple(map(new, MATMUL_SHAPES)) for _ in range(50)]
            for function in ["checked"] if gpu else FUNCTIONS:
                label = f"{name}: {FUNCTIONS[function]}"
                compare(label, [getattr(bound, function), bound.own], arguments)


if __name__ == "__main__":
    main()
