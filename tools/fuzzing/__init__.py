"""The targets of tools/fuzz.py. Each try_input returns whether fdx accepted its input."""

TARGETS = ("decoders", "arrow", "stored", "formats", "capsules")
