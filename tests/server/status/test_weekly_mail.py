from datetime import datetime, timedelta

import pytest
from sqlalchemy import func, select

from gpufleet_proto.errors import InputError
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.maintenance.retention import prune
from gpufleet_server.notify.mail import Mail
from gpufleet_server.notify.weekly_time import weekly_time
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.settings import Groups, Table
from gpufleet_server.status.weekly import WeeklyMail
from gpufleet_server.store.tables import outbox
from tests.server.notify.test_channels import Mailbox
from tests.support.services import wait_until
from tests.support.snapshots import snapshot


def test_it_goes_once_a_week_whatever_the_servers_do(new_lab, database_url, started):
    mailbox = started(Mailbox())
    tables = mailbox.tables()
    (channel,) = tables["channel"]
    channel |= {"weekly": "Monday 08:00", "kinds": ["gpu-fault"]}
    lab = new_lab(database=database_url, tables=tables, silent_after=0.5)
    lab.host(snapshot(driver="550.120"))

    def rows(*conditions):
        with lab.server.database.reading() as connection:
            return connection.scalar(select(func.count()).select_from(outbox).where(*conditions))

    wait_until(lambda: rows(outbox.c.sent_at.is_not(None)))
    (mail,) = mailbox.mails
    assert (mail["To"], "Weekly status" in mail["Subject"]) == ("admin@lab.example", True)
    assert "ws-07: The driver's branch is past its end of life." in mail.get_content()
    prune(lab.server.database, 0)
    lab.restart()
    fleet = Fleet(lab.server.database, Groups({}), 300, Privacy())
    other_server = WeeklyMail(fleet, [Mail("mail", Table("channel", channel), tables)])
    other_server.queue_what_is_due(datetime.now())
    assert rows() == 1
    for _ in range(2):
        other_server.queue_what_is_due(datetime.now() + timedelta(7))
    wait_until(lambda: len(mailbox.mails) == 2)
    assert rows() == 2


@pytest.mark.parametrize(
    ("text", "latest"),
    [
        ("Wednesday 9:30", "2026-03-04 09:30"),
        ("wed 12:01", "2026-02-25 12:01"),
        (" MONDAY ", "2026-03-02 08:00"),
        ("Thursday, 23:59", "2026-02-26 23:59"),
    ],
)
def test_its_time(text, latest):
    when = weekly_time(Table("channel", {"weekly": text}), "weekly")
    assert when.latest(datetime(2026, 3, 4, 12)) == datetime.fromisoformat(latest)


@pytest.mark.parametrize("value", [True, "", "Monday 25:00", "Monday 8pm", "t", "daily"])
def test_a_bad_time_is_refused_with_an_example(value):
    with pytest.raises(InputError, match="Monday 08:00"):
        weekly_time(Table("channel", {"weekly": value}), "weekly")
