"""The HTML report, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.files import picture
from support.project import need, rows

import evalrun

ATTACK = "</script><script>window.owned=1</script><img src=missing.png onerror=window.owned=1><!--\"'"


@pytest.fixture
def visit(project):
    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))

        def open_report(*arguments):
            project.cli(*arguments, "--html", "page.html")
            page.goto((project.folder / "page.html").as_uri())
            return page

        yield open_report
        assert not errors
        assert set(requests) == {(project.folder / "page.html").as_uri()}


def test_filter_and_search_at_12284_rows(project, visit):
    project.setup(rows(12_000, 284, "abc"), classifier={"labels": list("abc")}, thresholds={"recall": 0.99})
    page = visit("run")
    expect(page.locator("h1")).to_contain_text("FAILED")
    expect(page.locator("#count")).to_have_text("12,284 of 12,284")
    expect(page.locator("#rows tbody tr")).to_have_count(50)
    page.get_by_label("expected a, got b").click()
    expect(page.locator("#count")).to_have_text("95 of 12,284")
    page.locator("#more").click()
    expect(page.locator("#rows tbody tr")).to_have_count(95)
    page.locator("#clear").click()
    page.locator("#search").fill("ROW 1228")
    expect(page.locator("#count")).to_have_text("6 of 12,284")
    page.locator("#show").select_option("passed")
    expect(page.locator("#count")).to_have_text("2 of 12,284")


def test_keyboard_and_dark_mode(project, visit):
    project.setup(rows(10, 4))
    page = visit("run")
    page.locator("#heat [tabindex='0']").focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#count")).to_have_text("2 of 14")
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light


def test_hostile_text_stays_inert(project, visit):
    data = [
        {
            "id": ATTACK,
            "text": ATTACK,
            "label": ATTACK,
            "prediction": {"label": "b", "confidence": 0.9, "why": ATTACK},
        }
    ]
    project.setup(data, file="data.jsonl", classifier={"labels": [ATTACK, "b"]}, thresholds={"recall": 1})
    page = visit("run", "--set", f"name={ATTACK}")
    page.locator("#heat button").click()
    expect(page.locator("#rows td").first).to_have_text(ATTACK)
    expect(page.get_by_label("Reliability diagram")).to_be_visible()
    assert page.evaluate("[window.owned, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_a_comparison_and_a_sweep(project, visit):
    project.setup(rows(20), "openai", variants={"other": {"system": "Other."}}).run()
    project.api.answer = lambda call: "a"
    page = visit("run", "--against", "last", "--no-cache")
    page.get_by_text("Show the broken rows").click()
    expect(page.locator("#count")).to_have_text("10 of 20")
    expect(visit("compare", "last", "last~1").locator("#rows small.fixed")).to_have_count(10)
    expect(visit("sweep").locator(".point")).to_have_count(2)


def test_a_notebook_draws_the_report_in_a_frame_of_its_own(project):
    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    data = [*rows(5), {"id": "x", "text": ATTACK, "label": "a", "prediction": "b"}]
    run = evalrun.run(project.setup(data, thresholds={"accuracy": 0.9}).folder / "evalrun.yaml")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.set_content(f"<h1>Notebook</h1>{run._repr_html_()}")
        frame = page.frame_locator("iframe")
        expect(frame.locator("h1")).to_contain_text("FAILED")
        expect(frame.locator("#count")).to_have_text("6 of 6")
        expect(page.locator("h1")).to_have_text("Notebook")
        assert page.evaluate("window.owned") is None


def test_a_failures_image_is_drawn_small_with_nothing_fetched(project, visit):
    project.write("scans/1.png", picture("red", size=(1200, 600), compress_level=0))
    data = [{"id": "1", "scan": "1.png", "label": "a", "prediction": "b"}]
    project.setup(data, dataset={"input": "scan", "files": "scans"}, classifier={"attachments": "scan"})
    image = visit("run").locator("#rows img")
    expect(image).to_have_js_property("naturalWidth", 240)
    expect(image).to_have_js_property("naturalHeight", 120)
