"""Making described Tensors from arrays and from other libraries' weights."""
