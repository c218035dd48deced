"""Tools that test DLPack producers and consumers."""

from fdx.conformance.adapters import Adapter, AdapterError
from fdx.conformance.loading import load_adapter
from fdx.conformance.reports.results import Cause, Result, Run
from fdx.conformance.suites.runner import check
from fdx.conformance.suites.testing import pytest_suite
from fdx.conformance.synthetic import NegotiatingProducer, SyntheticProducer
from fdx.conformance.validate.findings import Finding
from fdx.conformance.validate.report import Report
from fdx.conformance.validate.validation import validate

__all__ = [
    "Adapter", "AdapterError", "Cause", "Finding", "NegotiatingProducer", "Report", "Result",
    "Run", "SyntheticProducer", "check", "load_adapter", "pytest_suite", "validate",
]  # fmt: skip
