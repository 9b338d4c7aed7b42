"""Tables and paragraphs. What comes from a workstation is shown as text, never as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpufleet_compat.model.findings import advice_and_dockerfile_lines
from gpufleet_proto.text import ALIAS, printable
from gpufleet_proto.verdicts_pb2 import Finding, Step

_COLOURS = {
    "ok": "green",
    "degraded": "yellow",
    "broken": "bold red",
    "cpu-only": "cyan",
    "unknown": "magenta",
}
_MAX_WRAPPED_ROWS = 300


class Printer:
    def __init__(self) -> None:
        # In a pipe nothing is wrapped, so that each line can be searched for whole.
        self._console = Console(
            width=None if sys.stdout.isatty() else 10_000, highlight=False, emoji=False
        )

    def line(self, *parts: str | Text, indent: int = 0) -> None:
        if not self._console.is_terminal:
            # Rich is slow for each line, and has nothing to add here.
            texts = (part.plain if isinstance(part, Text) else printable(part) for part in parts)
            print(" " * indent + "".join(texts))
            return
        text = Text.assemble(*map(_as_text, parts))
        self._console.print(Padding(text, (0, 0, 0, indent), expand=False) if indent else text)

    def command(self, command: str, indent: int) -> None:
        """Print a shell command unwrapped, so that it can be pasted."""
        if self._console.is_terminal:
            self._console.print(plain(" " * indent + command, "bold"), soft_wrap=True)
        else:
            self.line(command, indent=indent)

    def table(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[str | Text]],
        dispensable: Sequence[str] = (),
    ) -> None:
        """Print a table without its empty columns. Cells wrap only between words.

        In a narrow terminal, the `dispensable` columns are dropped in turn.
        """
        rows = list(rows)
        if len(rows) > _MAX_WRAPPED_ROWS:
            self._long_table(headings, rows)
            return
        cells = [[_as_text(cell) for cell in row] for row in rows]
        columns = {
            index: [heading, *(row[index].plain for row in cells)]
            for index, heading in enumerate(headings)
            if any(row[index].plain for row in cells)
        }
        for heading in dispensable:
            needed = sum(max(map(cell_len, texts)) + 2 for texts in columns.values())
            if needed > self._console.width:
                columns.pop(headings.index(heading), None)
        table = Table(box=None, pad_edge=False, header_style="bold")
        widths = _widths(list(columns.values()), self._console.width)
        for index, width in zip(columns, widths, strict=True):
            table.add_column(headings[index], width=width)
        for row in cells:
            table.add_row(*(row[index] for index in columns))
        options = self._console.options.update_width(sum(widths) + 2 * len(widths))
        for segments in self._console.render_lines(table, options, pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            text.rstrip()
            self._console.print(text, soft_wrap=True)

    def _long_table(self, headings: Sequence[str], rows: list[Sequence[str | Text]]) -> None:
        """Print a table with no wrapping and only statuses coloured. Rich is slow for each row."""
        coloured = {}
        for word in _COLOURS:
            with self._console.capture() as captured:
                self._console.print(status(word), end="")
            coloured[word] = captured.get()
        columns = []
        for heading, cells in zip(headings, zip(*rows, strict=True), strict=True):
            texts = [heading, *map(str, cells)]
            if not any(texts[1:]):
                continue
            shown = {text: printable(text) for text in set(texts)}
            lengths = {text: cell_len(safe) for text, safe in shown.items()}
            width = max(lengths.values())
            shown |= coloured if isinstance(cells[0], Text) else {}
            padded = {text: shown[text] + " " * (width - used) for text, used in lengths.items()}
            columns.append([padded[text] for text in texts])
        lines = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
        print("\n".join(lines))

    def finding(self, finding: Finding, *, with_fix: bool = True) -> None:
        self.line(finding.summary, plain(f" [{finding.cause}]", "dim"), indent=2)
        for evidence in finding.evidence:
            self.line(plain(evidence, "dim"), indent=4)
        if finding.symptom and finding.status != "unknown":
            self.line(plain("You will see: ", "dim"), finding.symptom, indent=4)
        if with_fix:
            advice, *for_dockerfile = advice_and_dockerfile_lines(finding)
            self.line(plain("Fix: ", "green"), advice, indent=4)
            for command in (*for_dockerfile, *finding.commands):
                self.command(command, indent=6)
            for step in (step for step in finding.steps if step.action == "edit"):
                self._edit(step)
            if ALIAS.search(" ".join(finding.commands)):
                self.line("The server hides user names: put the owner's back first.", indent=4)
            self.line(plain(f"More: gpufleet docs {finding.cause}", "dim"), indent=4)

    def _edit(self, step: Step) -> None:
        from difflib import ndiff

        for line in ndiff(step.name.splitlines(), step.value.splitlines()):
            if not line.startswith("?"):
                self.command(line, indent=6)

    def findings(self, findings: Sequence[Finding]) -> None:
        """Print findings. A fix that several share is printed once, with the last of them."""
        for index, finding in enumerate(findings):
            is_last = all(finding.fix != later.fix for later in findings[index + 1 :])
            self.finding(finding, with_fix=is_last)


def _widths(columns: list[list[str]], room: int) -> list[int]:
    """Return column widths that fit `room`, shrinking the columns with the most slack first."""
    widths = [max(map(cell_len, texts)) for texts in columns]
    least = [max(cell_len(word) for text in texts for word in text.split(" ")) for texts in columns]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - room):
        slackest = max(range(len(widths)), key=lambda index: widths[index] - least[index])
        widths[slackest] = max(widths[slackest] - 1, least[slackest])
    return widths


def _as_text(part: str | Text) -> Text:
    return part if isinstance(part, Text) else plain(part)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def status(word: str) -> Text:
    return plain(word, _COLOURS.get(word, ""))
