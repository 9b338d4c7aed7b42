"""The glibc of each release of a Linux distribution."""

import re

# The first pattern that matches counts. Source: https://github.com/mayeut/pep600_compliance
_GLIBC = {
    r"glibc[ -]?(2\.\d+)": "",
    r"ubuntu\D*16\.04": "2.23",
    r"ubuntu\D*18\.04": "2.27",
    r"ubuntu\D*20\.04": "2.31",
    r"ubuntu\D*22\.04": "2.35",
    r"ubuntu\D*24\.04": "2.39",
    r"debian\D*10\b": "2.28",
    r"debian\D*11\b": "2.31",
    r"debian\D*12\b": "2.36",
    r"debian\D*13\b": "2.41",
    r"(?:centos|rhel|red ?hat|rocky|alma)\D*7\b": "2.17",
    r"(?:centos|rhel|red ?hat|rocky|alma)\D*8\b": "2.28",
    r"(?:centos|rhel|red ?hat|rocky|alma)\D*9\b": "2.34",
    r"(?:centos|rhel|red ?hat|rocky|alma)\D*10\b": "2.39",
}


def glibc_of(system: str) -> str | None:
    """Return the glibc of a system such as "Ubuntu 20.04", if it is known."""
    for pattern, version in _GLIBC.items():
        if match := re.search(pattern, system[:200], re.IGNORECASE):
            return version or match[1]
    return None
