"""The `dbqueue` command: a module for each subcommand."""
