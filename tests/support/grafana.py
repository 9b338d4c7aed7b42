"""Runs a dashboard's queries against real Prometheus, as Grafana's source code does."""

import json
import math
import re
import time
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

from tests.support.programs import require
from tests.support.services import (
    RULES,
    Process,
    Prometheus,
    free_address,
    scrape_configs,
    wait_until,
)

FOLDER = Path(__file__).parents[2] / "dashboards/grafana"
NAMES = ("fleet", "compatibility", "host", "gpus", "usage", "register")
ALL = "$__all"
NONE = "-"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def committed(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def panels_of(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


class MultiTargetPrometheus(Prometheus):
    def __init__(self, folder, targets, interval=1, token=None):
        folder.mkdir()
        self.address, self.interval, self.started = free_address(), interval, int(time.time())
        every = f"{interval}s"
        settings = {
            "global": {"scrape_interval": every, "evaluation_interval": every},
            "rule_files": [str(RULES)],
            "scrape_configs": scrape_configs(folder, targets, token),
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
        command = [require("prometheus"), *flags, f"--web.listen-address={self.address}"]
        Process.__init__(self, command, folder / "prometheus.log")

    def settled(self, servers):
        """Return a past second at which every server had a new, successful scrape."""
        fresh = f"count(timestamp(gpufleet_server_info) > {time.time()}) == {servers}"

        # On a busy machine a scrape can time out.
        def attempt():
            self.wait_for(fresh)
            end = int(time.time()) + 1
            self.wait_for(f"min(timestamp(up)) > {end}")
            return self.api("query", query=fresh, time=end)["result"] and end

        return wait_until(attempt, 300)

    def api(self, path, **fields):
        """Call Prometheus's API. A query error raises AssertionError."""
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(fields)}"
        try:
            with _direct.open(url, timeout=60) as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{error.read().decode()}\n{fields}") from None


class Dashboard:
    """A dashboard opened at time `end`, with `chosen` overriding its variables' defaults."""

    def __init__(self, name, prometheus, end, step=1, **chosen):
        self.board, self._prometheus, self._end = committed(name), prometheus, end
        # The range goes back to when Prometheus started, in whole steps.
        self._step, self._length = step, math.ceil((end - prometheus.started) / step) * step
        self.panels = {panel["title"]: panel for panel in panels_of(self.board)}
        self._variables = {spec["name"]: spec for spec in self.board["templating"]["list"]}
        assert chosen.keys() <= self._variables.keys()
        defaults = {
            key: spec.get("current", {}).get("value") for key, spec in self._variables.items()
        }
        self._values = defaults | {"datasource": "prometheus"} | chosen

    def options(self, variable):
        metric, label = re.fullmatch(
            r"label_values\((.+), (\w+)\)", self._variables[variable]["query"]
        ).groups()
        return set(self._prometheus.api(f"label/{label}/values", **{"match[]": metric}))

    def instant(self, title):
        (target,) = self.panels[title]["targets"]
        return self._instant(target)

    def _instant(self, target):
        assert target["instant"]
        reply = self._prometheus.api("query", query=self._query(target["expr"]), time=self._end)
        return [{**row["metric"], "Value": float(row["value"][1])} for row in reply["result"]]

    def rows(self, title):
        """Return a table's rows by label, with those of several queries merged."""
        targets = self.panels[title]["targets"]
        if len(targets) == 1:
            return self.instant(title)
        merged = {}
        for target in targets:
            for row in self._instant(target):
                value = {f"Value #{target['refId']}": row.pop("Value")}
                merged.setdefault(frozenset(row.items()), row).update(value)
        return list(merged.values())

    def note(self, title):
        """Return what a table says in place of rows, if anything."""
        return next((row["note"] for row in self.rows(title) if "note" in row), None)

    def picker(self, variable):
        """Return the texts by value of a variable that is filled from a query's result."""
        spec = self._variables[variable]
        rows = self._instant({"instant": True, "expr": spec["query"][len("query_result") :]})
        pattern = spec["regex"].strip("/").replace("(?<", "(?P<")
        lines = (", ".join(f'{k}="{v}"' for k, v in row.items() if k != "Value") for row in rows)
        return {found["value"]: found["text"] for found in map(re.compile(pattern).search, lines)}

    def number(self, title):
        (row,) = self.instant(title)
        return row["Value"]

    def table(self, title, *headings):
        """Return the cells under these headings, with the rows in display order.

        A dash, which stands for no value, is returned as an empty text.
        """
        rows = [row for row in self.rows(title) if "note" not in row]
        steps = self.panels[title]["transformations"]
        *sorts, layout = (step["options"] for step in steps if step["id"] != "merge")
        for (order,) in (options["sort"] for options in sorts):
            rows.sort(key=lambda row, by=order["field"]: row.get(by, ""), reverse=order["desc"])
        positions = layout["indexByName"]
        labels = {
            layout["renameByName"][label]: label for label in sorted(positions, key=positions.get)
        }
        shown = {label for row in rows for label in row if not layout["excludeByName"].get(label)}
        assert shown <= set(labels.values()), "a column has no heading"
        del labels["Result"]
        rows = [{label: cell for label, cell in row.items() if cell != NONE} for row in rows]
        return [
            tuple(row.get(labels[heading], "") for heading in headings or labels) for row in rows
        ]

    def links(self, title, heading):
        """Return each row's labels, and the URLs that its cell under `heading` links to."""
        (links,) = (
            setting["value"]
            for override in self.panels[title]["fieldConfig"]["overrides"]
            for setting in override["properties"]
            if (override["matcher"]["options"], setting["id"]) == (heading, "links")
        )
        return [
            (row, [self.url(link["url"], row) for link in links]) for row in self.instant(title)
        ]

    def url(self, template, row=()):
        values = self._values | {f"__data.fields.{label}": row[label] for label in row}

        def filled(match):
            name, _, form = match[1].partition(":")
            if name == "__url_time_range":
                return "from=now-1h&to=now"
            encoded = urllib.parse.quote(values[name], safe="")
            forms = {"percentencode": encoded, "queryparam": f"var-{name}={encoded}"}
            return {"raw": values[name], **forms}[form]

        return re.sub(r"\$\{([^}]+)\}", filled, template)

    def lines(self, title):
        """Return each line's values by time, keyed by legend."""
        series = [
            (_legend(target["legendFormat"], labels), values)
            for target in self.panels[title]["targets"]
            for labels, values in self._range(target)
        ]
        assert len(dict(series)) == len(series), "two lines have one legend"
        return dict(series)

    def latest(self, title):
        lines = self.lines(title).items()
        return {legend: values[self._end] for legend, values in lines if self._end in values}

    def annotations(self, name):
        """Return each event's time in seconds, its title and its tags."""
        (annotation,) = (item for item in self.board["annotations"]["list"] if item["name"] == name)
        assert annotation["useValueForTime"]
        assert annotation["expr"] == annotation["target"]["expr"]
        keys = annotation.get("tagKeys", "").split(",")
        return sorted(
            (
                when / 1000,
                _legend(annotation["titleFormat"], labels),
                {labels[k] for k in keys if k in labels},
            )
            for labels, values in self._range(annotation["target"])
            for when in set(values.values())
        )

    def everything(self):
        """Return what each panel shows, by title."""
        readers = {"stat": self.instant, "bargauge": self.instant, "table": self.table}
        return {
            title: readers.get(panel["type"], self.lines)(title)
            for title, panel in self.panels.items()
        }

    def _range(self, target):
        assert target["range"]
        span = {"start": self._end - self._length, "end": self._end, "step": self._step}
        reply = self._prometheus.api("query_range", query=self._query(target["expr"]), **span)
        return [
            (row["metric"], {when: float(value) for when, value in row["values"]})
            for row in reply["result"]
        ]

    def _query(self, expression):
        lengths = {"range": self._length, "interval": self._step}
        lengths["rate_interval"] = 20 * self._prometheus.interval
        expression = re.sub(r"\$__(\w+)", lambda match: f"{lengths[match[1]]}s", expression)
        return re.sub(r"\$\{(\w+):regex\}", lambda match: self._pattern(match[1]), expression)

    def _pattern(self, variable):
        value = self._values[variable]
        if value == ALL:
            return self._variables[variable]["allValue"]
        values = [value] if isinstance(value, str) else value
        escaped = [re.sub(r"[][\\^$*+?.(){}|/]", r"\\\g<0>", text) for text in values]
        return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"


def _legend(template, labels):
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels.get(match[1], ""), template)
