"""The rules of `validate`, apart from the importer's own, which arrive with their wording."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]

ERRORS = {
    "not-a-producer": "pass a DLPack capsule, or an object with a __dlpack__ method",
    "export-failed": "remove the cause that the producer names",
    "device-method": "__dlpack_device__ must return (device type, device id)",
    "device-mismatch": "the struct and __dlpack_device__ must name the same device",
    "lazy-sign": "the bytes lack the pending negation; export resolve_neg() of the tensor",
    "capsule-type": "__dlpack__ must return a PyCapsule",
    "capsule-name": "it must be 'dltensor_versioned' or 'dltensor'",
    "capsule-consumed": "a capsule serves once; export the array again",
    "name-wild": "it is not readable; the name must be a static string",
    "struct-wild": "it is not readable; the managed tensor must live until its deleter runs",
    "version-major": "only major version 1 exists; stamp the version of the header that you use",
    "flags-unknown": "this version defines only bits 0 to 2; clear the rest",
    "shape-wild": "it is not readable; the extents must live until the deleter runs",
    "strides-wild": "it is not readable; the strides must live until the deleter runs",
    "strides-null": "since DLPack 1.2 a tensor with axes must have strides; write them out",
    "deleter-wild": "it is not executable code; set it to a function, or to NULL",
    "fdx-context": "the deleter is fdx's, so manager_ctx must stay the context that fdx made",
    "fdx-sidecar": "the sidecar must keep the FDX rules V1 to V21",
    "data-unreadable": "check data, byte_offset, the device, and that strides count elements",
    "data-unwritable": "export a versioned capsule with the READ_ONLY flag, or a copy",
    "cuda-address": "check data, byte_offset, the device, and that strides count elements",
    "cuda-allocation": "they must lie in one allocation; check the shape and the strides",
    "cuda-kind": "use kDLCUDA for device, kDLCUDAHost for pinned and kDLCUDAManaged for managed",
    "cuda-device": "it must be the ordinal, in this process, of the GPU that holds the memory",
}

WARNINGS = {
    "capsule-legacy": "NumPy makes it read-only and PyArrow refuses it; honour max_version",
    "deleter-null": "JAX crashes when it releases the tensor; set a deleter that does nothing",
    "readonly-ignored": "torch and CuPy write to it regardless; give them a copy",
    "strides-negative": "torch aborts the process and JAX refuses it; give them a copy",
    "strides-gaps": "JAX refuses gaps and overlaps; give it a contiguous copy",
    "byte-offset": "torch refuses it without strides, or if it splits an element; add it to data",
    "data-misaligned": "JAX copies it, and CUDA kernels fault on it; align it to the element",
    "dtype-lanes": "NumPy, CuPy and JAX refuse several lanes; make the lanes a last axis",
    "dtype-newer": "fdx and other DLPack 1.3 consumers refuse it; export the bits as integers",
    "device-pinned": "torch and CuPy refuse pinned memory; label it kDLCPU for them",
    "device-managed": "torch and JAX refuse managed memory; label it kDLCUDA for them",
    "cuda-managed-label": "NumPy refuses what it could share; label it kDLCUDAManaged",
}


class Finding(NamedTuple):
    """One thing that `validate` found.

    Attributes:
        rule: The rule's name, such as "data-null".
        severity: An "error" breaks the standard. A "warning" is legal, but a named consumer
            mishandles it.
        field: What was looked at.
        value: What was found there.
        remedy: What to change.

    Examples:
        >>> import fdx
        >>> (found,) = fdx.validate("text").findings
        >>> found.rule, found.severity, found.value
        ('not-a-producer', 'error', 'str')
    """

    rule: str
    severity: Severity
    field: str
    value: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.severity} [{self.rule}] {self.field} is {self.value}: {self.remedy}"


def finding(rule: str, field: str, value: object, remedy: str | None = None) -> Finding:
    if rule in WARNINGS:
        return Finding(rule, "warning", field, str(value), remedy or WARNINGS[rule])
    return Finding(rule, "error", field, str(value), remedy or ERRORS[rule])
