import pytest

from gpufleet_proto.fleet_pb2 import ImportColumnsRequest, Selection
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

EACH_PAGE = [
    "/",
    "/environments",
    "/host?name=demo-06",
    "/host?name=demo-01",
    "/environment?host=demo-02&name=vision",
    "/alerts",
    "/register",
    "/usage?month=last",
    "/plan?driver=590&host=demo-1*",
    "/explain",
    "/?page=x",
]
# The lowest contrast of any text against what lies behind it, as WCAG reckons it.
LOWEST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const light = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((part) =>
      part <= 10 ? part / 255 / 12.92 : ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (one) =>
    one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : [];
  const worded = [...document.body.querySelectorAll("*")].filter((one) =>
    [...one.childNodes].some((node) => node.nodeType == 3 && node.data.trim()));
  return Math.min(...worded.map((one) => {
    const [ink, paper] = [light([getComputedStyle(one).color]), light(behind(one))];
    return Math.max(ink / paper, paper / ink);
  }));
}"""


def follow(page, target):
    with page.expect_navigation() as arrival:
        target.first.click()
    assert arrival.value.status == 200


def heading(page):
    return page.locator("h1").inner_text()


def test_a_researcher_finds_their_fix_by_keyboard_with_no_javascript(new_lab, browse):
    lab = new_lab()
    lab.host(snapshot(environment(), environment("thesis", TF, OLD_CUDNN, owner="user2")))
    page = browse(lab, java_script_enabled=False)

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus")).count():
                assert target.evaluate("one => getComputedStyle(one).outlineStyle") == "solid"
                return
        pytest.fail(f"The keyboard never reached {target}")

    def enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    tab_to(page.get_by_role("link", name="Environments"))
    enter()
    tab_to(page.get_by_label("Owner"))
    page.keyboard.type("user2")
    enter()
    assert page.locator("tbody th").all_inner_texts() == ["thesis"]
    tab_to(page.get_by_role("link", name="thesis"))
    enter()
    assert page.locator(".chain .is-broken b").all_inner_texts() == ["9.1.0"]
    assert "needs cuDNN 9.3" in page.locator("h3").inner_text()
    assert page.locator("pre").inner_text().endswith("pip install nvidia-cudnn-cu12==9.3.0.75")
    assert not page.get_by_role("button", name="Copy").is_visible()


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_button_copies_the_fix(demo, browse, has_clipboard):
    page = browse(demo, "/environment?host=demo-03&name=thesis", permissions=["clipboard-read"])
    verdicts = demo.ask("ListVerdicts", Selection(hosts=["demo-03"], statuses=["broken"]))
    commands = verdicts[0].findings[0].commands
    assert len(commands) > 1
    if not has_clipboard:
        page.evaluate("() => { navigator.clipboard.writeText = undefined }")
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "\n".join(commands)


def test_the_forms_filter_and_plan(demo, browse):
    page = browse(demo)
    page.get_by_label("GPU", exact=True).select_option(label="GTX 1080 Ti")
    follow(page, page.get_by_role("button", name="Filter"))
    follow(page, page.locator(".tile", has_text="broken"))
    assert page.locator("tbody th a").all_inner_texts() == ["demo-01", "demo-13"]
    follow(page, page.get_by_role("link", name="Plan"))
    page.get_by_label("Host", exact=True).fill("demo-01")
    page.get_by_label("Install driver").fill("the old one")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "the old one" in page.get_by_role("alert").inner_text()
    page.get_by_label("Install driver").fill("580")
    follow(page, page.get_by_role("button", name="Show the effect"))
    assert "ould heal 3 environments" in page.locator("#answer").inner_text()


@pytest.mark.parametrize(("scheme", "width"), [("light", 320), ("dark", 1280)])
def test_each_page_fits_can_be_read_and_words_every_status(demo, browse, scheme, width):
    page = browse(demo, color_scheme=scheme, viewport={"width": width, "height": 700})
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(paper) < 128) == (scheme == "dark")
    for path in EACH_PAGE:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, path
        assert page.locator("h1").count() == 1
        assert all(text.strip() for text in page.locator(".status, .notice").all_inner_texts())
        fields = page.locator("input:not([type=hidden]), select, textarea")
        assert fields.evaluate_all("all => all.every(one => one.labels.length)")


@pytest.mark.usefixtures("off_loopback")
def test_a_browser_signs_in_over_tls_lands_where_it_was_going_and_signs_out(new_lab, browse):
    lab = new_lab()
    lab.host(snapshot(environment(), name="实验室 1"))
    page = browse(lab, "/host?name=实验室 1", with_token=False, ignore_https_errors=True)
    assert page.url.startswith("https://")
    assert heading(page) == "Sign in"
    page.get_by_label("Token").fill(lab.token("join"))
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "does not open this page" in page.get_by_role("alert").inner_text()
    page.get_by_label("Token").fill(lab.token("viewer"))
    follow(page, page.get_by_role("button", name="Sign in"))
    assert heading(page) == "实验室 1"
    assert (page.evaluate("document.cookie"), "gpufleet" in page.url) == ("", False)
    follow(page, page.get_by_role("button", name="Sign out"))
    assert page.context.cookies() == []
    assert page.goto("/host?name=实验室 1").status == 401


def test_the_register_keeps_names_and_dates_on_one_line(new_lab, browse):
    lab = new_lab()
    lab.host(snapshot(name="ws-01-in-the-back-room"))
    sheet = f"Host,Bought,Notes\nws-01-in-the-back-room,2024-03-15,{'long ' * 60}"
    lab.ask("ImportColumns", ImportColumnsRequest(csv=sheet, save=True))
    page = browse(lab, viewport={"width": 1280, "height": 700})
    page.goto("/register")
    lines = page.locator(".whole bdi").evaluate_all(
        "all => all.map(e => e.getClientRects().length)"
    )
    assert set(lines) == {1}
