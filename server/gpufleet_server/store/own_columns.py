"""The admin's own columns in the register, such as a room or the end of a warranty."""

from collections.abc import Mapping

from sqlalchemy import Connection, bindparam, delete, insert, select

from gpufleet_server.store.tables import own_columns

Cells = dict[str, str]


def of_host(host_id: str) -> str:
    return f"host {host_id}"


def of_gpu(uuid: str) -> str:
    # PostgreSQL cannot store a NUL.
    return f"gpu {uuid}".replace("\0", "")


def by_subject(connection: Connection) -> dict[str, Cells]:
    return {row.subject: row.cells for row in connection.execute(select(own_columns))}


def replace(connection: Connection, changed: Mapping[str, Cells]) -> None:
    if changed:
        one = delete(own_columns).where(own_columns.c.subject == bindparam("which"))
        connection.execute(one, [{"which": subject} for subject in changed])
    if rows := [{"subject": key, "cells": cells} for key, cells in changed.items() if cells]:
        connection.execute(insert(own_columns), rows)
