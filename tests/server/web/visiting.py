"""Plain requests to a lab's HTTP port: no redirect is followed, no cookie kept.

They carry the admin's token, unless Authorization or Cookie is given, even as None.
"""

import html
import http.client
import re
import ssl
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from tests.support.services import signed


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: str

    @property
    def text(self):
        return _words(self.body)

    @property
    def rows(self):
        """The name at the head of each row of its tables."""
        return [
            _words(name) for name in re.findall(r'<th scope="row">.*?<bdi>(.*?)<', self.body, re.S)
        ]

    @property
    def links(self):
        return [html.unescape(link) for link in re.findall(r'(?:href|src)="([^"#]+)', self.body)]


def _words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def ask(lab, path, method="GET", form=None, **headers):
    url = urlsplit(lab.server.http_url)
    if url.scheme == "https":
        trust = ssl.create_default_context(cafile=lab.server.data_dir.authority.certificate_file)
        connection = http.client.HTTPSConnection(url.netloc, timeout=60, context=trust)
    else:
        connection = http.client.HTTPConnection(url.netloc, timeout=60)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers = signed(lab.server.http_url + path, headers)
    if form:
        method, headers["Content-Type"] = "POST", "application/x-www-form-urlencoded"
    with closing(connection):
        connection.request(method, path, urlencode(form) if form else None, headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read().decode())


def crawled(lab, *starts, skipping="(?!)"):
    """Return every page that links lead to, by URL. Each must be this server's, and must open."""
    waiting, pages = {"/", *starts}, {}
    # The usage page's filters and periods combine into thousands of addresses.
    skipping += r"|/usage\?.*(&.*&|host=demo-(?!01)|user=user(?!01)\d\d)"
    while waiting:
        link = waiting.pop()
        assert re.match(r"/(?!/)", link), link
        pages[link] = reply = ask(lab, link)
        assert reply.status == 200 or "may have been deleted" in reply.text, link
        if link.startswith("/docs/"):
            continue
        waiting |= {url for url in reply.links if not re.search(skipping, url)} - pages.keys()
    return pages


def address(path, **values):
    return f"{path}?{urlencode(values)}"
