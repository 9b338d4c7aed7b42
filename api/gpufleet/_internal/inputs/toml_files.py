"""Reads a TOML file that a person wrote."""

from typing import Any

from gpufleet._internal.inputs.text_files import read_text


def read_toml(path: str) -> dict[str, Any]:
    from gpufleet_compat.described.text.toml_text import toml_table

    return toml_table(read_text(path), path)
