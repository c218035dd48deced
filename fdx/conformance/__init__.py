"""Tools that test DLPack producers and consumers."""

from fdx.conformance.adapters import Adapter, AdapterError
from fdx.conformance.libraries import load_adapter
from fdx.conformance.report import Report
from fdx.conformance.results import Result, Run
from fdx.conformance.rules import Finding
from fdx.conformance.runner import check
from fdx.conformance.synthetic import NegotiatingProducer, SyntheticProducer
from fdx.conformance.testing import pytest_suite
from fdx.conformance.validation import validate

__all__ = [
    "Adapter",
    "AdapterError",
    "Finding",
    "NegotiatingProducer",
    "Report",
    "Result",
    "Run",
    "SyntheticProducer",
    "check",
    "load_adapter",
    "pytest_suite",
    "validate",
]
