"""Whether a module or a name that no file provides is really absent.

Python code can make either at run time. Wherever the files show a way to, it counts as there.
"""

import os
import re

from gpufleet_agent.environments.distributions.finder import Module
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.records import Record
from gpufleet_agent.system import files

_ADDS_FOLDER = re.compile(r"\bpath\.(?:insert|append|extend)\(|sys\.path *\+?=[^=]|addsitedir")
_MOVES_SUBMODULES = re.compile(
    r"__path__ *(?::[^=\n]*)?\+?=[^=]|__path__\.(?:append|extend|insert)|meta_path"
    r"|sys\.modules\[(?:__name__|f['\"]|[^\]\n]*[+%])[^\n]*\] *=[^=]|sys\.modules\.update"
    r"|declare_namespace|globals\(\)\.update\(.*(?:__dict__|vars\()"
)
_MAKES_NAMES = re.compile(
    r"(?:globals|locals|vars)\(\)(?!\.get\()|exec\((?!\))|modules(?:\[|\.get\()__name__"
)
# A module's __getattr__, unless it only serves a table of deprecations, or a call given __name__.
_HOOKS_NAMES = re.compile(
    r"^[ \t]{0,16}(?:def __getattr__\((?!self)|__getattr__ *[=,](?!.*deprecat))"
    r"|^(?!.*(?:[lL]ogg|__name__ ==|\.__module__ =|deprecat))\S.*\b__name__\b",
    re.MULTILINE,
)
# What a module does if its setting is none of those that it knows, such as a plug-in's name.
_LAST_RESORT = re.compile(
    r"""^elif .* == ['"].*:\n(?:(?:[ \t].*)?\n){1,200}?else:\n((?:(?:[ \t].*)?\n){1,200})""",
    re.MULTILINE,
)
_STAR_IMPORT = re.compile(r"\bfrom +([\w.]{1,200}) +import *\*")
_BOUNDARY = re.compile(r"\b")
_MIN_LAZY_IMPORTS = 20
_MAX_STAR_IMPORTS = 32
_MAX_FILES_SEARCHED = 400
_MAX_MODULES_SEARCHED = 32
_MAX_MODULE_BYTES = 32 << 20
MAX_SOURCE_BYTES = 4 << 20


def source_of(path: str) -> str:
    """Return a Python file's text. One that is gone has none. Raises OSError."""
    try:
        return files.read_start(path, MAX_SOURCE_BYTES).decode("utf-8", "replace") if path else ""
    except FileNotFoundError:
        return ""


def is_redirected(module: str, inventory: Inventory) -> bool:
    """Return whether a hook names the module's package, and so may serve any part of it."""
    top, hooks = module.partition(".")[0], inventory.finder.hooks
    return top in hooks and re.search(rf"['\"]{top}['\".]", hooks) is not None


def lacks_top_level(name: str, importer: Record, ran: list[str], inventory: Inventory) -> bool:
    """`ran` has the importer's files that its import runs."""
    providers = inventory.providers(name)
    if name.startswith("_") and not providers:
        # The standard library's private modules change with each release.
        return False
    if any(provider.is_editable for provider in providers) or _has_word(
        inventory.finder.hooks, name
    ):
        return False
    if _ADDS_FOLDER.search(hooks := inventory.finder.hooks):
        named = (r for r in inventory.records if any(_has_word(hooks, n) for n in r.import_names))
        if any(_bundles(record, name) for record in named):
            return False
    texts = [source_of(path) for path in ran[:_MAX_FILES_SEARCHED]]
    if any(
        "sys.modules" in text and re.search(rf"modules\W+['\"]{name}['\"]\] *=[^=]", text)
        for text in texts
    ):
        return False
    if not any("meta_path" in text or _ADDS_FOLDER.search(text) for text in texts):
        return True
    # With the search path changed, only a requirement that is not installed is sure to be missed.
    required = {r.name for r in importer.requirements if not r.is_extra} - inventory.by_name.keys()
    return not _bundles(importer, name) and any(
        name.lower() in r.replace("-", "_") for r in required
    )


def lacks_submodule(parent: Module, child: str, inventory: Inventory) -> bool:
    if not parent.folders or (parent.path and not parent.is_source):
        return False
    parts = parent.name.split(".")
    above = (inventory.finder.find(".".join(parts[: n + 1])) for n in range(len(parts)))
    if any(_MOVES_SUBMODULES.search(source_of(m.path)) for m in above if m and m.is_source):
        return False
    names = [(f, n) for f in parent.folders for n in sorted(inventory.finder.listing(f))]
    # A compiled module can register submodules, and so can any Python file in the package.
    compiled = [f"{folder}/{name}" for folder, name in names if name.endswith((".so", ".pyd"))]
    if len(compiled) > _MAX_MODULES_SEARCHED or any(_may_hold(path, child) for path in compiled):
        return False
    beside = [f"{folder}/{name}" for folder, name in names if name.endswith(".py")]
    texts = map(source_of, beside[:_MAX_FILES_SEARCHED])
    return not any("sys.modules" in text and _has_word(text, child) for text in texts)


def lacks_name(module: Module, name: str, inventory: Inventory) -> bool:
    """Return whether `from module import name` fails, given that it is no submodule."""
    if not module.path:
        return lacks_submodule(module, name, inventory)
    sources = [module]
    for source in sources:
        text = source_of(source.path) if source.is_source else None
        if text is None or name.startswith("__") or _has_word(text, name) or _makes_names(text):
            return False
        for starred in _STAR_IMPORT.findall(text):
            found = inventory.finder.find(source.absolute(starred))
            if not found or len(sources) == _MAX_STAR_IMPORTS:
                return False
            if found not in sources:
                sources.append(found)
    # Its package's other files may set the name on it.
    folder = os.path.dirname(module.path)
    beside = sorted(n for n in inventory.finder.listing(folder) if n.endswith(".py"))
    assigns = re.compile(rf"\.{name} *=[^=]|['\"]{name}['\"]")
    texts = (source_of(f"{folder}/{n}") for n in beside[:_MAX_FILES_SEARCHED])
    return not any(name in other and assigns.search(other) for other in texts)


def _makes_names(text: str) -> bool:
    """Return whether a module may have names that it does not spell out."""
    # A lazy package lists all of its names again for type checkers.
    if text.partition("\nif TYPE_CHECKING:")[2].count("\n    from .") >= _MIN_LAZY_IMPORTS:
        return False
    if last_resort := _LAST_RESORT.search(text):
        text = text[: last_resort.start(1)] + text[last_resort.end(1) :]
    return bool(_MAKES_NAMES.search(text) or _HOOKS_NAMES.search(text))


def _may_hold(binary: str, word: str) -> bool:
    if not files.is_file(binary):
        return False
    is_large = files.status(binary).st_size > _MAX_MODULE_BYTES
    return is_large or word.encode() in files.read_start(binary, _MAX_MODULE_BYTES)


def _bundles(record: Record, name: str) -> bool:
    marks = f"/{name}/", f"/{name}."
    return any(mark in row for row in record.rows for mark in marks)


def _has_word(text: str, word: str) -> bool:
    # A pattern for each word would take far longer to compile than this takes to search.
    at = text.find(word)
    while at >= 0 and not (_BOUNDARY.match(text, at) and _BOUNDARY.match(text, at + len(word))):
        at = text.find(word, at + 1)
    return at >= 0
