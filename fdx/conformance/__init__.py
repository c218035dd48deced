"""Tools that test DLPack producers and consumers."""
