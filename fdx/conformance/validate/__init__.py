"""fdx.validate: the findings about one capsule."""
