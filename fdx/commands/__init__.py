"""The `fdx` command, with a module for each subcommand."""
