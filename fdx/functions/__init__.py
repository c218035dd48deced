"""Calling one framework's function from another."""
