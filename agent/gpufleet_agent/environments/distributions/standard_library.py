"""The top-level modules that come with each release of Python 3."""

import sys

# By the minor release that first has them, and that first lacks them.
_ADDED = {
    7: "contextvars dataclasses",
    9: "graphlib zoneinfo",
    11: "tomllib",
    14: "annotationlib compression",
    15: "profiling",
}
_REMOVED = {
    8: "macpath",
    9: "dummy_threading",
    10: "formatter parser symbol",
    11: "binhex",
    12: "asynchat asyncore distutils imp smtpd",
    13: "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev "
    "pipes sndhdr spwd sunau telnetlib uu xdrlib",
    15: "sre_compile sre_constants sre_parse",
}


def standard_modules(minor: int) -> frozenset[str]:
    names = {*sys.stdlib_module_names, "__main__", "test"}
    for table, is_gained in ((_ADDED, True), (_REMOVED, False)):
        for release, listed in table.items():
            has_them = (minor >= release) == is_gained
            (names.update if has_them else names.difference_update)(listed.split())
    return frozenset(names)
