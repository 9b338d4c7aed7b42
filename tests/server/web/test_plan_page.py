"""What only the plan page does. Its answers are compared with the command's elsewhere."""

import threading

import pytest

from gpufleet_server.web.pages import plan
from tests.server.web.visiting import ask
from tests.support.snapshots import environment, gpu, snapshot


@pytest.fixture
def lab(new_lab):
    lab = new_lab()
    lab.host(snapshot(environment(), name="ws-01"))
    lab.host(snapshot(environment(), name="ws-02", gpus=[gpu("GTX 1080 Ti", "6.1")]))
    return lab


def test_a_plan_that_must_wait_keeps_its_form(lab, monkeypatch):
    monkeypatch.setattr(plan, "_AT_ONCE", threading.Semaphore(0))
    reply = ask(lab, "/plan?driver=590")
    assert (reply.status, 'name="driver" value="590"' in reply.body) == (429, True)


def test_a_filter_that_the_form_lacks_is_refused(lab):
    assert ask(lab, "/plan?driver=590&status=ok").status == 400


def test_enter_asks_what_the_fields_suit_and_a_mistake_takes_the_focus(lab, browse):
    page = browse(lab, "/plan")

    def enter(label, value):
        page.get_by_label(label, exact=True).fill(value)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        return page.locator("#answer").inner_text()

    assert "525 to 580" in enter("Host", "ws-02")
    assert "Safe drivers" in enter("Replace GPUs with", "RTX 4090")
    assert "Install driver: Driver 950 is not in the catalogue" in enter("Install driver", "950")
    page.locator("[name=driver][aria-invalid]:focus").wait_for()
    assert "No verdict would change" in enter("Install driver", "590")


def test_it_shows_that_it_is_working_and_sends_one_plan_for_two_clicks(lab, browse):
    page = browse(lab, "/plan?driver=590")
    shown = page.evaluate("""() => {
      const sent = [];
      addEventListener("submit", (event) => {
        sent.push(!event.defaultPrevented);
        event.preventDefault();
      });
      for (const _ of [1, 2]) document.querySelector("button.primary").click();
      return [sent, document.querySelector(".working").textContent];
    }""")
    assert shown == [[True, False], "Working it out…"]


def test_asking_the_same_again_gives_a_fresh_answer(lab, browse):
    page = browse(lab, "/plan?driver=590")
    for host_count in (3, 4):
        lab.host(snapshot(name=f"ws-0{host_count}"))
        page.get_by_role("button", name="Show the effect").click()
        page.get_by_text(f"of {host_count} hosts").wait_for()
