"""Driver access, stream ordering, GPU memory and transfers."""
