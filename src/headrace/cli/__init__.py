"""The `headrace` command: one module for each subcommand. Private."""
