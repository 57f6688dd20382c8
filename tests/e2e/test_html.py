"""The HTML report, in Chromium."""

import pickle
import shutil
from contextlib import contextmanager

import pytest
from cli_support import LEAK_LINE, MIB, build_steps
from playwright.sync_api import expect, sync_playwright
from support import traced, vramtrace

LEAKS = f"steps.c:{LEAK_LINE}"
PATIENCE_MILLIS = 120_000


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return build_steps(tmp_path_factory)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE_MILLIS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def opened(browser, capture):
    """The page for a capture. It must raise no error and fetch nothing."""
    file = capture.with_name("report.html")
    vramtrace("report", capture, "-o", file)
    page = browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)
    page.set_default_timeout(PATIENCE_MILLIS)
    problems, requests = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert problems == [] and requests == [file.as_uri()]


def test_every_section_shows_the_leak(browser, steps, tmp_path):
    traced(tmp_path / "out", steps, 30, 1, "oom")
    with opened(browser, tmp_path / "out") as page:
        expect(page.locator("h1")).to_have_text(f"29.0 MiB is leaking from {LEAKS}")
        expect(page.locator("header")).to_contain_text("simulated GPU")
        sections = page.eval_on_selector_all("section", "all => all.map(it => it.id)")
        assert sections == ["findings", "timeline", "flame", "segments", "sites", "about"]
        expect(page.locator("#findings")).to_contain_text("growing 1.00 MiB a step for 29 steps")
        expect(page.locator("#findings")).to_contain_text("1.00 TiB was refused on cuda:0")

        expect(page.locator("#timeline polygon")).to_have_count(2)
        expect(page.locator("#timeline .oom")).to_have_text("out of memory")
        chart = page.locator("#timeline svg")
        chart.hover(position={"x": chart.bounding_box()["width"] - 10, "y": 100})
        expect(page.locator("#tip")).to_contain_text("step 29: 45.0 MiB")

        page.get_by_label("Moment").select_option("cuda:0 at the end")
        expect(page.locator(".flame button").first).to_contain_text("cuda:0")
        page.locator(".flame button.alarm").click()
        expect(page.locator(".flame button.alarm")).to_have_attribute(
            "style", "top: 46px; left: 0%; width: 100%"
        )
        expect(page.locator("#segments .segment i").first).to_be_visible()

        expect(page.locator("#sites details")).to_have_count(2)
        page.get_by_role("searchbox").fill("THE weights")
        expect(page.locator("#sites [role=status]")).to_have_text("1 site, 16.0 MiB")
        page.get_by_role("searchbox").fill(LEAKS)
        page.locator("#sites summary").click()
        expect(page.locator("#sites .stack")).to_contain_text("// the leak")
        expect(page.locator("#sites .stack")).to_contain_text("main")

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_a_run_with_few_steps_is_charted_by_site(browser, tmp_path):
    def allocation(index):
        frames = [{"filename": "/work/once.py", "name": "main", "line": index + 1}]
        return {
            "action": "alloc",
            "addr": (index + 1) << 32,
            "size": MIB << max(0, 3 - index),
            "frames": frames,
        }

    trace = [allocation(index) for index in range(100)]
    trace += [{**event, "action": "free_completed"} for event in trace[1:] + trace[:1]]
    # A second pass makes it a loop, though one too short to judge.
    (tmp_path / "once").write_bytes(pickle.dumps({"segments": [], "device_traces": [trace * 2]}))
    with opened(browser, tmp_path / "once") as page:
        expect(page.locator("h1")).to_contain_text("Too short")
        expect(page.locator("#timeline")).to_contain_text("by site")
        expect(page.locator("#timeline .legend")).to_contain_text("once.py:1")
        expect(page.locator("#timeline polygon")).to_have_count(7)


def test_the_rank_that_differs_comes_first(browser, steps, tmp_path):
    for rank in range(4):
        traced(tmp_path / "out", steps, 30, int(rank == 2), env={"RANK": str(rank)})
    with opened(browser, tmp_path / "out") as page:
        expect(page.locator("h1")).to_contain_text("is leaking")
        expect(page.locator("main > p")).to_contain_text("rank 2")
        page.get_by_label("Processes").select_option("ranks 0-1, 3")
        expect(page.locator("h1")).to_have_text("No leak found")


def test_names_like_markup_or_escapes_stay_text(browser, tmp_path):
    name = '</script><img src=x onerror="document.title=1"><!--\x1b[31m'
    frames = [{"filename": "/work/<img src=x>\x1b[2J.py", "name": name, "line": 3}]
    block = {"size": MIB, "state": "active_allocated", "frames": frames}
    segments = [{"address": 1 << 40, "total_size": MIB, "stream": 0, "blocks": [block]}]
    snapshot = tmp_path / "<img src=y>.pickle"
    snapshot.write_bytes(pickle.dumps({"segments": segments, "allocator_settings": {name: name}}))
    assert "\x1b" not in vramtrace("report", snapshot, "--all").stdout
    with opened(browser, snapshot) as page:
        shown = name.replace("\x1b", r"\u{1b}")
        page.locator(".flame button").last.hover()
        expect(page.locator("#tip")).to_contain_text(shown)
        page.locator("#sites summary").click()
        expect(page.locator("#sites .stack")).to_contain_text(shown)
        expect(page.locator("#sites summary")).to_contain_text(r"<img src=x>\u{1b}[2J.py:3")
        expect(page.locator("#about")).to_contain_text(shown)
        assert page.locator("img").count() == 0
