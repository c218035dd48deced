"""The rules of FDX v1."""
