"""The route, one conversion, and the public calls."""
