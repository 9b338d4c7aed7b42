"""Whether a module or a name that no file provides is really absent.

Python code can make either at run time. Wherever the files show a way to, it counts as there.
"""

import os
import re

from gpufleet_agent.environments.distributions.finder import Module
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.records import Record, text_of
from gpufleet_agent.system import files

_ADDS_FOLDER = re.compile(r"\bpath\.(?:insert|append|extend)\(|sys\.path *\+?=[^=]|addsitedir")
_MOVES_SUBMODULES = re.compile(
    r"__path__ *(?::[^=\n]*)?\+?=[^=]|__path__\.(?:append|extend|insert)|meta_path|declare_namespace"
    r"|sys\.modules\[(?:__name__|f['\"]|[^\]\n]*[+%])[^\n]*\] *=[^=]|sys\.modules\.update"
)
_MAKES_NAMES = ("import *", "globals()", "locals()", "vars()", "exec(", "sys.modules", "setattr(")
_HANDS_ITSELF_OVER = re.compile(
    r"^(?!.*(?:[lL]ogg|__name__ ==|deprecat))\S.*\b__name__\b", re.MULTILINE
)
_MAX_FILES_SEARCHED = 400


def source_of(path: str) -> str:
    return text_of(path, files.MAX_TEXT_BYTES * 4)


def is_redirected(module: str, inventory: Inventory) -> bool:
    """Return whether a hook names the module's package, and so may serve any part of it."""
    top = module.partition(".")[0]
    return re.search(rf"['\"]{top}['\".]", inventory.finder.hooks) is not None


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
    # A compiled module can register submodules, and so can any file beside it.
    if any(n.endswith((".so", ".pyd")) for _, n in names) and (
        "import *" in (own := source_of(parent.path)) or _has_word(own, child)
    ):
        return False
    beside = [f"{folder}/{name}" for folder, name in names if name.endswith(".py")]
    texts = map(source_of, beside[:_MAX_FILES_SEARCHED])
    return not any("sys.modules" in text and _has_word(text, child) for text in texts)


def lacks_name(module: Module, name: str, inventory: Inventory) -> bool:
    """Return whether `from module import name` fails, given that it is no submodule."""
    if not module.path:
        return lacks_submodule(module, name, inventory)
    text = source_of(module.path) if module.is_source else ""
    if not text or name.startswith("__") or _has_word(text, name) or "import *" in text:
        return False
    # A lazy package lists all of its names again for type checkers.
    listed = text.partition("\nif TYPE_CHECKING:")[2]
    if listed.count("\n    from .") < 20:
        if any(mark in text for mark in _MAKES_NAMES) or _HANDS_ITSELF_OVER.search(text):
            return False
        if re.search(
            r"^\s*(?:def __getattr__\((?!self)|__getattr__ *[=,](?!.*deprecat))", text, re.MULTILINE
        ):
            return False
    # Its package's other files may set the name on it.
    folder = os.path.dirname(module.path)
    beside = sorted(n for n in inventory.finder.listing(folder) if n.endswith(".py"))
    assigns = re.compile(rf"\.{name} *=[^=]|['\"]{name}['\"]")
    texts = (source_of(f"{folder}/{n}") for n in beside[:_MAX_FILES_SEARCHED])
    return not any(name in other and assigns.search(other) for other in texts)


def _bundles(record: Record, name: str) -> bool:
    marks = f"/{name}/", f"/{name}."
    return any(mark in row for row in record.rows for mark in marks)


def _has_word(text: str, word: str) -> bool:
    return word in text and re.search(rf"\b{re.escape(word)}\b", text) is not None
