import os
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import ml2p
from support import sample

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "</script><img src=x onerror=alert(1)><b>\"'"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline)


@pytest.fixture
def opened(browser, tmp_path):
    page, trouble = browser.new_page(), []
    for event in "pageerror", "dialog":
        page.on(event, lambda what: trouble.append(what))
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request),
    )

    def open_report(evaluation):
        evaluation.save(tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    assert trouble == []


def column(page, number):
    return page.locator(f"#table tbody td:nth-child({number})").all_text_contents()


def test_sorting_and_names_that_look_like_html(small, opened):
    truth, responses, _ = small
    q = (
        truth.q.frame()
        .with_columns(pl.col("item").replace("i004", HOSTILE))
        .rename({"s01": HOSTILE})
    )
    responses = responses.with_columns(i004=1 - pl.col("i004"), spare=1).rename(
        {"i004": HOSTILE, "spare": f"{HOSTILE}2"}
    )
    evaluation = ml2p.evaluate(ml2p.fit(responses, q), responses)
    page = opened(evaluation)
    assert page.text_content("h1") == "The model fits poorly, with 1 item to look at."
    assert page.text_content("header li").startswith(f"{HOSTILE}: probably mis-keyed")
    assert column(page, 1)[0] == page.text_content("#curve b") == HOSTILE
    assert page.locator("img").count() == 0
    assert "p00001" not in page.content()

    by_d = evaluation.item_fit.sort("d")["item"].to_list()
    for expected in by_d, by_d[::-1]:
        page.get_by_role("button", name="d", exact=True).click()
        assert column(page, 1) == expected
    page.get_by_role("button", name="i007").click()
    assert page.text_content("#curve b") == "i007"


def test_drift_is_plotted(small, opened):
    truth, _, reference = small
    _, responses, _ = sample(3000, b=lambda t: t.b + 1.0 * (np.arange(12) == 3))
    page = opened(ml2p.evaluate(ml2p.fit(responses, truth.q.frame(), link_to=reference), responses))
    assert page.locator("#drift circle").count() == 12
    assert page.locator("#drift circle.bad").all_text_contents() == ["i004"]


def test_5000_items_are_paged_and_can_be_searched(opened):
    truth, _, theta = sample(4000, 5000, 2)
    responses = truth.respond(theta, np.random.default_rng(0), per_person=60)
    page = opened(ml2p.evaluate(ml2p.fit(responses, truth.q.frame()), responses))
    assert len(column(page, 1)) == 250
    page.fill("#search", "i4999")
    assert column(page, 1) == ["i4999"]
