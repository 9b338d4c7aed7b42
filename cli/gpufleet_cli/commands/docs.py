import sys

import click

from gpufleet_cli.parsing.options import TEXT, json_option
from gpufleet_cli.render.output import print_json
from gpufleet_compat import manual
from gpufleet_proto.errors import InputError


@click.command("docs")
@click.argument("topic", type=TEXT, default="causes")
@json_option
def command(topic: str, as_json: bool) -> None:
    """Print what a cause means, or a page of the manual. It needs no network.

    TOPIC is a cause, such as cudnn-too-old, or a page, such as install.
    """
    causes, pages = manual.causes(), manual.pages()
    # Also as JSON and the manual's own links write it: docs/causes.md#cudnn-too-old.
    page, _, anchor = topic.lower().removeprefix("docs/").partition("#")
    page = page.removesuffix(".md")
    if (cause := anchor or page) in causes:
        text = f"## {cause}\n\n{causes[cause]}"
    elif page in pages:
        text = pages[page].read_text("utf-8").strip()
    else:
        raise InputError(
            f"The manual has no '{topic}'. Its pages: {', '.join(pages)}. "
            f"The causes: {', '.join(causes)}."
        )
    if as_json:
        print_json(topic=topic, markdown=text)
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(text, hyperlinks=False))
    else:
        click.echo(text)
