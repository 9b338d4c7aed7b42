import math
import time
from typing import Any

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import DURATION, FUTURE_TIME, TEXT, client_options
from gpufleet_cli.parsing.unused_flags import refuse_before_subcommand
from gpufleet_cli.render.output import print_result
from gpufleet_cli.render.silences import show_silences
from gpufleet_common.values import parse_future_time
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.fleet_pb2 import EndSilenceRequest, ListSilencesRequest, Silence


@click.group("silence", invoke_without_command=True)
@client_options
@click.pass_context
def command(ctx: click.Context, token: str | None, as_json: bool) -> None:
    """List the silences in force, and those that are scheduled.

    A silenced alert is still recorded and listed. It is sent if it outlasts the silence.
    """
    if ctx.invoked_subcommand:
        refuse_before_subcommand(ctx)
    else:
        silences = ask(token, "ListSilences", ListSilencesRequest())
        print_result(as_json, show_silences, silences=silences)


@command.command()
@click.option("--host", type=TEXT, help="A name or a pattern.")
@click.option("--group", type=TEXT, help="A group of hosts.")
@click.option("--kind", type=TEXT, help="A kind of alert, such as agent-silent.")
@click.option("--owner", type=TEXT, help="A user's name.")
@click.option("--environment", type=TEXT, help="A path, a short name or a pattern.")
@click.option("--reason", type=TEXT, required=True, help="Why, for whoever finds it.")
@click.option(
    "--from", "start", type=FUTURE_TIME, help="When it starts, if not now, such as 22:00."
)
@click.option("--for", "seconds", type=DURATION, help="How long, such as 2h.")
@click.option("--until", metavar="TIME", help="When it ends: 08:00, or '2026-03-01 08:00'.")
@client_options
def add(
    start: int | None,
    seconds: float | None,
    until: str | None,
    token: str | None,
    as_json: bool,
    **parts: Any,
) -> None:
    """Hold back the alerts that match every part that you give."""
    if (seconds is None) == (until is None):
        raise InputError("A silence needs one end: give --for or --until.")
    if until is None:
        ends = math.ceil((start or time.time()) + (seconds or 0))
    else:
        ends = parse_future_time(until, after=start)
    silence = Silence(started=start, scheduled=start is not None, ends=ends, **parts)
    silences = ask(token, "CreateSilence", silence)
    if start is not None and silences[0].started != start:
        # An older server has started it now.
        ask(token, "EndSilence", EndSilenceRequest(id=silences[0].id))
        raise ServerError("The server is too old to schedule a silence; upgrade it.")
    print_result(as_json, show_silences, silences=silences)


@command.command()
@click.argument("silence_id", metavar="ID", type=TEXT)
@client_options
def end(silence_id: str, token: str | None, as_json: bool) -> None:
    """End a silence now, or cancel one that is scheduled."""
    silences = ask(token, "EndSilence", EndSilenceRequest(id=silence_id))
    print_result(as_json, show_silences, silences=silences)
