"""Checked arguments for kernels: Signature, and the C API."""
