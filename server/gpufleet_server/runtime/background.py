"""Work that repeats for as long as the server runs."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from gpufleet_common.work import Cancelled

_PAUSE_AFTER_FAILURE_SECONDS = 2

log = logging.getLogger(__name__)


@contextmanager
def repeating(seconds: float, task: Callable[[], object]) -> Iterator[None]:
    stop = threading.Event()

    def loop() -> None:
        while not stop.wait(seconds):
            if not attempt(task):
                stop.wait(_PAUSE_AFTER_FAILURE_SECONDS)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2)


def attempt(task: Callable[[], object]) -> bool:
    try:
        task()
        return True
    except Cancelled:
        pass  # The server is stopping.
    except DBAPIError:
        pass  # The database logs its own failures, once.
    except SQLAlchemyError as error:
        log.error("The database failed: %s", error)
    except Exception:
        log.exception("Background work failed, and will be tried again")
    return False
