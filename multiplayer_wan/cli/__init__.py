"""The `mpwan` command."""
