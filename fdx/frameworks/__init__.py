"""One reader and one builder for each framework, and the generic protocols."""
