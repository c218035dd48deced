"""PyTorch. The modules named private_* are shortcuts, and the rest works without them."""
