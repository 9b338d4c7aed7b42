"""Takes the admin's own columns from their spreadsheet, matching each row to a host or a card."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpufleet_compat.host_gpu import short_model
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import counted
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.queries.register import REMOVED, RETIRED, Register, normalised
from gpufleet_server.queries.spreadsheet import Row, Sheet, read_sheet
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store import audit, own_columns
from gpufleet_server.store.own_columns import Cells

MAX_CELL_CHARACTERS = 1000

_NAME, _SERIAL, _CARD, _TAG, _ANY = "host", "serial", "card", "asset tag", "host or card"
_COMPUTER = "host|computer|machine|workstation|pc|node|server|system|device"
_SERIAL_HEADING = "(serial(number|num|no|nr)?|sn|servicetag)"
# By what a column holds, its headings in lower case and with only their letters.
_KEYS = {
    _NAME: f"(host|computer|machine|workstation|pc|node|server)|({_COMPUTER}|asset|dns)?name|fqdn"
    "|hostid",
    _SERIAL: f"({_COMPUTER})?{_SERIAL_HEADING}",
    _CARD: f"(gpu|card|board){_SERIAL_HEADING}|(gpu|card)?uuid",
    _TAG: "asset(tag|number|no|id)?",
}
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


class _Subject(NamedTuple):
    """A host or a card."""

    key: str
    title: str
    # The key of the host that it is, or that holds it. Empty for a card that is in none.
    host: str
    is_retired: bool = False

    @property
    def is_card(self) -> bool:
        return self.key != self.host


class _SkippedError(Exception):
    """Why a row is left out."""


def import_columns(
    fleet: Fleet, request: pb.ImportColumnsRequest, actor: str
) -> pb.ImportColumnsReply:
    """Return what the file would change, and with `request.save`, change it."""
    register = Register(fleet, with_retired=True)
    sheet = read_sheet(request.csv, lambda heading: bool(_kind_of(heading, request.key)))
    if not sheet and request.key:
        raise InputError(f"No column has the heading '{request.key}'. Check --key.")
    if not sheet:
        raise InputError(
            "No column is headed host, serial, uuid or asset tag. Add a row of headings, or name "
            "the column that tells hosts or cards apart with --key."
        )
    matcher = _Matcher(register, sheet, request.key)
    reply = pb.ImportColumnsReply(
        keys=[sheet.headings[index] for index in matcher.keys],
        columns=matcher.own.values(),
        rows=len(sheet.rows),
        saved=request.save,
    )
    wanted = _wanted_cells(matcher, sheet.rows, reply)
    database = fleet.database
    with database.writing(alone=True) if request.save else database.reading() as connection:
        changed = _edit(
            register, own_columns.by_subject(connection), wanted, reply, matcher.is_export
        )
        if request.save:
            own_columns.replace(connection, changed)
            detail = (
                f"{request.file_name}: {reply.matched} of {counted(reply.rows, 'row')} matched, "
                f"{len(changed)} changed; columns {', '.join(reply.columns)}"
            )
            audit.record(connection, actor, "import", detail)
    return reply


def _kind_of(heading: str, key: str) -> str | None:
    if key:
        return _ANY if normalised(heading) == normalised(key) else None
    letters = re.sub(r"[\W_]", "", heading.lower())
    return next((kind for kind, usual in _KEYS.items() if re.fullmatch(usual, letters)), None)


def _comparable(text: str) -> str:
    """A spreadsheet that takes a serial for a number drops its leading zeros."""
    return re.sub(r"^0*(\d+)(?:[.,]0+)?$", r"\1", normalised(text))


class _Matcher:
    def __init__(self, register: Register, sheet: Sheet, key: str) -> None:
        self._index: defaultdict[tuple[str, str], list[_Subject]] = defaultdict(list)
        self._with_serial: set[str] = set()
        for host in register.hosts():
            self._add_host(host)
        self._headings = headings = sheet.headings
        kinds = {index: _kind_of(heading, key) for index, heading in enumerate(headings)}
        self.keys = {index: kind for index, kind in kinds.items() if kind}
        self.own = {i: heading for i, heading in enumerate(headings) if heading and not kinds[i]}
        self.is_export = {"host_status", "serial_status"} <= {*headings}
        if self.is_export:
            self._read_as_export()
        elif len(self.keys) > 1:
            self._keep_idle_names(sheet.rows)
        if not self.own and not {_SERIAL, _TAG} & {*self.keys.values()}:
            raise InputError("The file has no column of your own, such as room. Add one.")
        # A column of serials is the cards' if any is a card's.
        self._of_cards = {
            index
            for index, kind in self.keys.items()
            if kind == _CARD or any(s.is_card for s in self._in_column(index, sheet.rows))
        }

    def _read_as_export(self) -> None:
        """In a file from `gpufleet export`, the admin's columns are those after its own."""
        headings = self._headings
        key, kind = ("gpu_uuid", _CARD) if "gpu_uuid" in headings else ("host_id", _NAME)
        self.keys = {headings.index(key): kind} if key in headings else self.keys
        own = list(enumerate(headings))[headings.index("serial_status") + 1 :]
        self.own = {index: heading.removeprefix("own_") for index, heading in own if heading}

    def _keep_idle_names(self, rows: list[Row]) -> None:
        """Take a column such as "Name" for the admin's own if it names no host and another does."""
        used = {index for index in self.keys if any(self._in_column(index, rows))}
        for index in self.keys.keys() - used if used else ():
            if self.keys[index] == _NAME:
                del self.keys[index]
                self.own[index] = self._headings[index]

    def _add_host(self, host: pb.RegisteredHost) -> None:
        key, machine = own_columns.of_host(host.id), host.system.machine
        subject = _Subject(key, host.name, key, host.state == RETIRED)
        self._add(subject, [_NAME, _ANY], host.id, host.name)
        self._add(subject, ["short name"], host.system.name.partition(".")[0])
        self._add(subject, [_SERIAL, _ANY], machine.serial)
        self._add(subject, [_TAG, _ANY], machine.asset_tag)
        if machine.serial:
            self._with_serial.add(key)
        for gpu in (gpu for gpu in host.gpus if gpu.uuid):
            is_held = gpu.state != REMOVED
            where = f"{'in' if is_held else 'last in'} {host.name}"
            title = f"{short_model(gpu.name)} {gpu.serial or gpu.uuid} {where}"
            card = _Subject(own_columns.of_gpu(gpu.uuid), title, key if is_held else "")
            self._add(
                card, [_SERIAL, _CARD, _ANY], gpu.serial, gpu.uuid, gpu.uuid.removeprefix("GPU-")
            )

    def _add(self, subject: _Subject, kinds: list[str], *texts: str) -> None:
        for text in {_comparable(text) for text in texts if text}:
            for kind in kinds:
                self._index[kind, text].append(subject)

    def _find(self, kind: str, text: str) -> list[_Subject]:
        found = self._index.get((kind, _comparable(text)), [])
        if not found and kind in (_NAME, _ANY):
            found = self._index.get(("short name", _comparable(text.partition(".")[0])), [])
        found = [subject for subject in found if not subject.is_retired] or found
        # ws-11 and ws1-1 compare alike.
        return [subject for subject in found if subject.title.lower() == text.lower()] or found

    def _in_column(self, index: int, rows: list[Row]) -> Iterable[_Subject]:
        cells = (row.cells[index] for row in rows if index < len(row.cells) and row.cells[index])
        return (subject for cell in cells for subject in self._find(self.keys[index], cell))

    def match(self, row: Row) -> tuple[list[_Subject], Cells, str]:
        """Return a row's subjects, its cells by heading, and any remark. Raises _SkippedError."""
        if any(row.cells[len(self._headings) :]):
            raise _SkippedError("It has more cells than there are headings. Check its separators.")
        if max(map(len, row.cells)) > MAX_CELL_CHARACTERS:
            raise _SkippedError(f"A cell may have {MAX_CELL_CHARACTERS:,} characters.")
        cells = defaultdict(str, enumerate(row.cells))
        found = {i: self._find(kind, cells[i]) for i, kind in self.keys.items() if cells[i]}
        own = {heading: cells[index] for index, heading in self.own.items()}
        unmatched = [index for index, subjects in found.items() if not subjects]
        # The firmware seldom knows the lab's own tag.
        own |= {self._headings[i]: cells[i] for i in unmatched if self.keys[i] == _TAG}
        everything = [subject for subjects in found.values() for subject in subjects]
        hosts = [{s for s in subjects if not s.is_card} for subjects in found.values()]
        hosts = list(filter(None, hosts))
        if cards := list(dict.fromkeys(subject for subject in everything if subject.is_card)):
            is_elsewhere = hosts and cards[0].host not in {host.key for host in hosts[0]}
            remark = f"{cards[0].title} is not in {min(hosts[0]).title}." if is_elsewhere else ""
            return cards, own, remark
        if not hosts:
            raise _SkippedError(self._nothing_has(unmatched, cells))
        if unknown := sorted(self._of_cards.intersection(unmatched)):
            raise _SkippedError(
                f"{self._nothing_has(unknown, cells)} That column names cards. If the row is "
                f"about {min(hosts[0]).title} itself, clear that cell."
            )
        if not (agreed := sorted(set.intersection(*hosts))):
            names = " and ".join(dict.fromkeys(subject.title for subject in everything))
            raise _SkippedError(f"Its cells name different hosts: {names}.")
        # One machine is several hosts if it has two systems, but a name must be one host's.
        if len(agreed) > 1 and all(self.keys[i] == _NAME for i in found if found[i]):
            names = ", ".join(subject.title for subject in agreed)
            raise _SkippedError(f"It could be any of {names}. Give the whole name.")
        remark = ""
        for index in (index for index in unmatched if self.keys[index] != _TAG):
            if self.keys[index] == _SERIAL and agreed[0].key not in self._with_serial:
                own[self._headings[index]] = cells[index]
            else:
                remark = f"{self._nothing_has([index], cells)} It was taken for {agreed[0].title}."
        return agreed, own, remark

    def _nothing_has(self, columns: list[int], cells: dict[int, str]) -> str:
        if not columns:
            return f"It has no {' or '.join(self._headings[index] for index in self.keys)}."
        given = " or ".join(f"{self._headings[index]} '{cells[index]}'" for index in columns)
        if any(_ROUNDED.fullmatch(cells[index]) for index in columns):
            return f"The spreadsheet has rounded {given}. Make the column text, and type it again."
        return f"Nothing in the register has {given}."


def _wanted_cells(
    matcher: _Matcher, rows: list[Row], reply: pb.ImportColumnsReply
) -> dict[_Subject, tuple[int, Cells]]:
    """Return each subject's line and cells, and note in `reply` the rows that need a look."""
    wanted: dict[_Subject, tuple[int, Cells]] = {}
    for row in paced(rows):
        try:
            subjects, cells, remark = matcher.match(row)
            line, earlier = wanted.get(subjects[0], (0, cells))
            if earlier != cells:
                raise _SkippedError(f"Line {line} already gives {subjects[0].title} other values.")
        except _SkippedError as why:
            reply.notes.add(line=row.line, message=str(why), skipped=True)
            continue
        reply.matched += 1
        wanted |= dict.fromkeys(subjects, (line or row.line, cells))
        if remark:
            reply.notes.add(line=row.line, message=remark)
    return wanted


def _edit(
    register: Register,
    stored: dict[str, Cells],
    wanted: dict[_Subject, tuple[int, Cells]],
    reply: pb.ImportColumnsReply,
    is_export: bool,
) -> dict[str, Cells]:
    """Return the new cells of each subject that changes, and list the changes in `reply`."""
    changed: dict[str, Cells] = {}
    spellings = {heading.casefold(): heading for cells in stored.values() for heading in cells}
    for subject, (line, given) in wanted.items():
        cells = dict(stored.get(subject.key, {}))
        # An export repeats a host's cells for its cards. They do not become the cards' own.
        before = stored.get(subject.host, {}) | cells if is_export else dict(cells)
        shown = register.shown(before)
        edit = pb.ImportColumnsReply.Edit(line=line, subject=subject.title)
        for typed, text in given.items():
            heading = spellings.get(typed.casefold(), typed)
            # An export has aliases in place of hidden names.
            if text in (before.get(heading, ""), shown.get(heading)) or not (
                text or heading in cells
            ):
                continue
            edit.changes.add(what=heading, before=shown.get(heading), after=text or None)
            cells[heading] = text
        if edit.changes:
            reply.edits.append(edit)
            changed[subject.key] = {heading: text for heading, text in cells.items() if text}
    return changed
