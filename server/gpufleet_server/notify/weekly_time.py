"""A day of the week and a time of day, as the settings give them."""

import re
from datetime import datetime, time, timedelta
from typing import NamedTuple

from gpufleet_server.settings import Table

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FORM = re.compile(r"([a-z]{3,}),?(?:\s+([01]?[0-9]|2[0-3]):([0-5][0-9]))?")


class WeeklyTime(NamedTuple):
    weekday: int
    at: time

    def latest(self, now: datetime) -> datetime:
        """Return when it last came round."""
        day = now.date() - timedelta((now.weekday() - self.weekday) % 7)
        moment = datetime.combine(day, self.at)
        return moment if moment <= now else moment - timedelta(7)


def weekly_time(table: Table, key: str) -> WeeklyTime | None:
    if key not in table.content:
        return None
    match = _FORM.fullmatch(str(table.content[key]).strip().lower())
    for weekday, name in enumerate(_DAYS):
        if match and name.startswith(match[1]):
            return WeeklyTime(weekday, time(int(match[2] or 8), int(match[3] or 0)))
    raise table.error(f"""needs '{key}' as a day and a 24-hour time, such as "Monday 08:00".""")
