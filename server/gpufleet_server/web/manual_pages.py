"""The manual as web pages, under /docs/, with the anchors that its links and findings name."""

import re
from itertools import pairwise

from flask import render_template_string, send_from_directory
from flask.typing import ResponseReturnValue
from markdown_it import MarkdownIt
from markupsafe import Markup

from gpufleet_compat import manual

_TEMPLATE = """\
{% extends 'base.html' %}
{% block title %}{{ title }}{% endblock %}
{% block content %}<article class="card manual">{{ article }}</article>{% endblock %}
"""


def show(name: str) -> ResponseReturnValue:
    file = manual.pages().get(name.removesuffix(".md"))
    if not file:
        return send_from_directory(manual.FOLDER, name)
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, headings = markdown.parse(file.read_text("utf-8")), []
    for token, inside in pairwise(tokens):
        if token.type == "heading_open":
            headings.append(inside.content)
            token.attrSet("id", _anchor(inside.content))
    article = Markup(markdown.renderer.render(tokens, markdown.options, {}))
    return render_template_string(_TEMPLATE, title=headings[0], article=article)


def _anchor(heading: str) -> str:
    """Return the anchor that GitHub gives a heading, so that one link works in both places."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
