"""The cases of `fdx check`, and the worker process that runs them."""
