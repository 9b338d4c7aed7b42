"""The search box. Each word must be part of something that the list shows, or be a status."""

from collections.abc import Iterable, Mapping
from functools import cache

from gpufleet_compat.frameworks import title_of
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries.listings import EnvironmentMatch, HostMatch
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.verdict_cache.summaries import Summaries, VerdictSummary
from gpufleet_server.web import formatting, query

MAX_WORDS = 10


class Search:
    """The URL's search words. `alert_kinds` is what `outlines.kinds_of` returns."""

    def __init__(self, fleet: Fleet, alert_kinds: Mapping[str, Mapping[str, bool]]) -> None:
        self.words = list(dict.fromkeys(query.text("q").casefold().split()))
        if len(self.words) > MAX_WORDS:
            raise InputError(f"Search for at most {MAX_WORDS} words.")
        self._fleet, self._alert_kinds = fleet, alert_kinds
        self._outcome_text, self._state = cache(_outcome_text), cache(self._state_text)
        self._stack_text, self._gpu_text = cache(self._text_of_stack), cache(_gpus_text)

    def hosts(self, matches: list[HostMatch]) -> list[HostMatch]:
        for word in self.words:
            matches = [match for match in paced(matches) if self._is_on_host(word, match)]
        return matches

    def finds_alert(self, alert: Alert, host: HostMatch) -> bool:
        text = _joined([alert.summary, alert.resolution])
        return all(word in text or self._is_on_host(word, host) for word in self.words)

    def environments(self, matches: list[EnvironmentMatch]) -> list[EnvironmentMatch]:
        for word in self.words:
            matches = [match for match in paced(matches) if self._is_in_environment(word, match)]
        return matches

    def _is_on_host(self, word: str, match: HostMatch) -> bool:
        host = match.host
        return (
            word in self._gpu_text(host.gpu_names)
            or word == match.status
            or word in host.environment_counts
            or word in self._state(host)
            or any(word in fault.cause for fault in match.alerted)
            or any(word in self._stack_text(judged.stack.shared) for judged in host.verdicts.listed)
            or word in _names_text(host)
        )

    def _is_in_environment(self, word: str, match: EnvironmentMatch) -> bool:
        host, shown = match.host, match.environment
        if word == match.status or word in self._state(host):
            return True
        if word in f"{shown.path}\n{shown.name}\n{shown.owner}".casefold():
            return True
        for outcome in match.outcomes:
            if word in self._outcome_text(outcome):
                return True
            # A summary may hold a user's name, which a search must not confirm if it is hidden.
            if word in outcome.summary.casefold():
                return word in host.shown_text(outcome.summary).casefold()
        return False

    def _text_of_stack(self, shared: Summaries) -> str:
        return "\n".join(map(self._outcome_text, shared.each))

    def _state_text(self, host: HostView) -> str:
        words = [host.label, self._fleet.presence(host.row)]
        for kind, is_silenced in self._alert_kinds.get(host.id, {}).items():
            words += [kind, formatting.alert_name(kind), "silenced" * is_silenced]
        return _joined(words)


def _names_text(host: HostView) -> str:
    words = [*host.groups, host.driver_version, "simulated" * host.is_simulated]
    return _joined([*words, *(name for shown in host.environments for name in shown[:3])])


def _outcome_text(outcome: VerdictSummary) -> str:
    names = [outcome.framework, title_of(outcome.framework), _gpus_text([outcome.gpu])]
    versions = [outcome.version, outcome.cuda_version, outcome.cudnn_version]
    loads = ["CUDA" * bool(outcome.cuda_version), "cuDNN" * bool(outcome.cudnn_version)]
    return _joined([*names, *versions, *loads, outcome.cause])


def _gpus_text(names: Iterable[str]) -> str:
    return _joined(f"{name} {name.replace(' ', '')}" for name in names)


def _joined(words: Iterable[str]) -> str:
    return "\n".join(words).casefold()
