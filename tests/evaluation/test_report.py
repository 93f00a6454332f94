import shutil

import numpy as np
import pandas as pd
import pytest

from tests.conftest import click_log, train

HOSTILE = "<img src=x onerror=document.title='run'>{{ 7*7 }} $x^2$"


def test_drift_names_the_columns_that_moved(tmp_path):
    def log(seed):
        rows = click_log(6000, seed)
        times = pd.date_range(f"2025-01-0{seed + 1}", periods=6000, freq="14400ms")
        return rows.assign(at=times, vector=list(np.random.default_rng(seed).random((6000, 2))))

    model, moved = train(log(0), sample_negatives=0.3), log(1)
    assert max(own["shift"] for own in model.report(moved, tmp_path / "r.html")["drift"]) < 0.06
    moved["price"] *= 3
    moved.loc[::4, "site"] = "new"
    drift = model.report(moved, tmp_path / "r.html")["drift"]
    assert {own["column"] for own in drift if own["shift"] > 0.25} == {"price", "site"}
    unseen = {own["column"]: own["unseen"] for own in drift}
    assert (unseen["site"], unseen["user_id"], unseen["price"]) == (0.25, 0, None)


@pytest.mark.parametrize("rows", [click_log()[:1], click_log().assign(click=0)])
def test_rows_of_one_class_still_get_a_page(model, rows, tmp_path):
    model.report(rows, tmp_path / "r.html")
    assert "It needs both clicks and non-clicks" in (tmp_path / "r.html").read_text("utf-8")


@pytest.fixture
def page_file(cli, tmp_path):
    log = click_log().replace({"site": {"s1": HOSTILE}}).rename(columns={"site": HOSTILE})
    log.to_csv(tmp_path / "log.csv", index=False)
    train(log[:1000]).update(log[1000:], quiet=True).save(tmp_path / "m.ctr")
    cli("report", tmp_path / "m.ctr", tmp_path / "log.csv", "--out", tmp_path / "r.html")
    return tmp_path / "r.html"


def test_names_and_values_stay_text(page_file):
    page = page_file.read_text("utf-8")
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert str(page_file.parent) not in page


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.slow
def test_in_a_browser(page_file, width):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page, fetched = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(page_file.as_uri())
        assert fetched == [page_file.as_uri()]
        assert page.locator("#importance td").first.inner_text() == HOSTILE
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        assert page.evaluate("document.documentElement.scrollWidth") <= width
