"""JAX. private_routes holds the shortcuts, and the public routes that they replace."""
