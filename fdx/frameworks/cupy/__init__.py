"""CuPy. private_array is a shortcut, and the rest works without it."""
