"""Reads the files that users give: stacks, requirements, logs and TOML."""
