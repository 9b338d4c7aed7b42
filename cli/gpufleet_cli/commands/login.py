import sys

import click

from gpufleet._internal.inputs.text_files import read_text
from gpufleet._internal.rpc import ask, login_file
from gpufleet_cli.parsing.options import json_option
from gpufleet_cli.render.output import print_json
from gpufleet_common.private_files import private_folder, write_private
from gpufleet_proto.fleet_pb2 import ListSilencesRequest
from gpufleet_proto.tokens import decode_token, encode_token


@click.command("login")
@click.argument("text", metavar="[TOKEN]", required=False)
@json_option
def command(text: str | None, as_json: bool) -> None:
    """Try a viewer or admin token, and keep it for later commands.

    Without TOKEN it asks for one, which keeps it out of process lists and your shell's history.
    """
    text = text or (
        click.prompt("Token", hide_input=True) if sys.stdin.isatty() else read_text("-")
    )
    token = decode_token(text)
    ask(text, "ListSilences", ListSilencesRequest())
    private_folder(login_file().parent, "XDG_CONFIG_HOME")
    write_private(login_file(), encode_token(token).encode())
    if as_json:
        print_json(role=token.role, file=str(login_file()))
    else:
        click.echo(f"Logged in as {token.role}. The token is kept in {login_file()}.")
