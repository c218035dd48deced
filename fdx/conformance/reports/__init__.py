"""The results of the suites, for a terminal and as a page."""
