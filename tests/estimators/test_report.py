"""The report stands alone, keeps users' text as text, and says what the estimator found."""

import re
import shutil
import subprocess
from html import escape

import pytest
from kinds import HOSTILE, KINDS, fitted, study

import hterf
from hterf._inference.markup import html

SECTIONS = ["Effects", "Checks", "Drivers", "Segments", "Assumptions"]
FINDINGS = {
    "two arms": r"the treatment raises sales by (0\.9|1\.0)",
    "arms": r"3 comparisons with “none”, 2 arms clearly change sales.* For 1 of the arms",
    "dose": r"^The response bends.*read the curve.$",
    "instrument": r"raises sales by [12]\.\d+ .* whose treatment the instrument moves",
    "survival": r"up to 12 days by [12]\.\d+ days",
}


def written(estimator, folder, **arguments):
    estimator.report(folder / "report.html", **arguments)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_templates_escape_text_once():
    inner = html(t"<b title='{HOSTILE}'>{1 / 3:.2f}</b>")
    assert inner == f"<b title='{escape(HOSTILE)}'>0.33</b>"
    assert html(t"<p>{[inner, '&']}</p>") == f"<p>{inner}&amp;</p>"


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_its_finding_and_every_section(kind, tmp_path):
    page = written(fitted(kind), tmp_path)
    assert re.search(FINDINGS[kind], re.search('id="finding">(.*?)</p>', page)[1])
    assert re.findall("<h2>(.*?)</h2>", page) == SECTIONS
    assert escape(HOSTILE) in page
    assert not re.search(r"<(img|script|link)|href=|url\(|https?:|\bnan\b", page)


def test_no_effect_is_not_reported_as_one(tmp_path):
    data = study("two arms")
    forest = hterf.HTERF(20, random_state=0, n_jobs=1).fit(**data | {"y": 0 * data["y"]})
    assert "The data do not show whether" in written(forest, tmp_path)


def test_a_browser_shows_users_text_as_text(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    title = f"</title>{HOSTILE} é"
    written(fitted("arms"), tmp_path, title=title)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    page, profile = (tmp_path / "report.html").as_uri(), f"--user-data-dir={tmp_path / 'profile'}"
    dom = subprocess.check_output([browser, *options, profile, page], encoding="utf-8", timeout=300)
    assert f"<h1>{escape(title, quote=False)}</h1>" in dom
    assert "<img" not in dom
    assert "<circle" in dom
