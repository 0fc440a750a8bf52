"""`db report`, as a real browser shows it."""

import pytest
from real_browser import assert_fits_every_screen

from tilewright import TilewrightError, TuningLog
from tilewright.cli.app import main
from tilewright.db.location import Location
from tilewright.db.rows import KernelPattern, KernelRow, ModelRow, Plan, PlannedKernel, TargetRow, Trial
from tilewright.db.writer import open_job
from tilewright.inspect.report import page

HOSTILE = "</title></svg><img src=x onerror=\"document.title='owned'\">&amp;"

pytest_plugins = ["real_browser"]


def record(db, name, times, trials=(), structure="0" * 32):
    """A job over kernels that take these seconds before and after, with trials of (kernel, predicted, measured)."""
    rows = ModelRow(structure, name), TargetRow("avx2-1", "avx2", "{}")
    pattern = KernelPattern("pattern", (), ())
    with open_job(Location.of(db), *rows, threads=2, codegen=1, budget=1, options={}) as log:
        log.add_kernels(KernelRow(key, key, (), pattern, key, "", 4_000_000, 1_000_000) for key in times)
        for key, predicted, relative in trials:
            log.add_trial(key, Trial(str(relative), "ok", 1e-3, relative, predicted=predicted), is_record=False)
        if times:
            kernels = tuple(PlannedKernel(key, pattern, "0.5", 1, *pair) for key, pair in times.items())
            before, after = (sum(pair[side] or 0 for pair in times.values()) for side in (0, 1))
            log.add_plan(Plan({name: (1, 8)}, False, {}, kernels, (before,), (after,)), {})


@pytest.fixture
def opened(browser, tmp_path):
    """Writes the page of a log and opens it. It may ask for nothing else, and the console must stay silent."""
    tab, file, requests, messages = browser.new_page(), tmp_path / "report.html", [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: messages.append(message.text))

    def opened(db):
        with pytest.raises(SystemExit, match="0"):
            main(["db", "report", "--db", str(db), "-o", str(file)])
        tab.goto(file.as_uri())
        return tab

    yield opened
    tab.close()
    assert (requests, messages) == ([file.as_uri()], [])


def test_the_charts_show_what_the_log_holds(opened, default_log):
    trials = [("matmul", 1.0, 1.0), ("matmul", 0.6, 0.75), ("add", 1.0, 1.25), ("matmul", 0.4, 0.5)]
    record(default_log, HOSTILE, {"matmul": (4e-3, 2e-3), "add": (1e-3, 1e-3), HOSTILE: (None, 1e-3)}, trials)
    tab = opened(default_log)
    assert (tab.title(), tab.locator("img, script").count()) == ("Tilewright tuning report", 0)
    assert tab.locator("summary strong").inner_text() == HOSTILE

    def chart(name):
        return tab.get_by_label(name)

    assert "5.00 ms → 4.00 ms1.25" in chart("Speed-up of each model").text_content()
    before, after = (bar.bounding_box()["width"] for bar in chart("Time of each kernel").locator("i").all()[:2])
    assert before == pytest.approx(2 * after, rel=0.01)
    assert chart("Speed-up over the trials").locator("polyline").bounding_box()["height"] > 100
    assert chart("Predicted against measured").locator("circle").count() == 3
    assert chart("Roofline").locator("circle.after").count() == 3
    assert "4 GFLOP/s and 1 GB/s" in tab.inner_text("main")
    assert "within 25%" in tab.inner_text("main")

    assert "1.25x faster" in tab.inner_text(".outcome") and "threads=2" in tab.inner_text(".use")
    assert chart("Speed-up of each model").get_by_role("link").get_attribute("href") == "#" + "0" * 32
    assert_fits_every_screen(tab)


def test_a_log_without_results_gives_a_page_that_says_so(opened, default_log):
    record(default_log, "unfinished", {})
    assert "no timing of the whole model" in opened(default_log).inner_text("main")


def test_times_that_are_no_times_are_left_out(opened, default_log):
    record(default_log, "odd", {"a": (0.0, 0.0), "b": (1e-3, 1e-3), "c": (-1e-9, 1e-300)}, [("b", 0.0, 1e-300)])
    assert opened(default_log).locator("details li").count() == 1


def test_a_curve_steps_at_the_schedules_in_use_and_not_at_a_lucky_trial(default_log):
    trials = [("a", None, 1.0), ("a", None, 0.5), ("a", None, 0.1), ("b", None, 0.5), ("b", None, 2.0)]
    record(default_log, "model", {"a": (3.0, 1.5), "b": (1.0, 0.5)}, trials)
    log = TuningLog(default_log)
    assert page.curve_of(log, log.plans()[0]).points == ((0, 1), (2, 1.6), (4, 2), (5, 2))


def test_the_page_is_bounded(default_log, monkeypatch):
    monkeypatch.setattr(page, "MOST_PLANS", 2)
    monkeypatch.setattr(page, "MOST_TRIALS", 10)
    for number in range(3):
        times = {f"kernel {number}.{each}": (2e-3, 1e-3) for each in range(30)}
        record(default_log, f"model{number}", times, [(key, 0.9, 0.8) for key in list(times)[:8]], str(number) * 32)
    text = page.render(TuningLog(default_log))
    assert ("<strong>model0" in text, "2 newest" in text, "18 other kernels" in text) == (False, True, True)
    assert text.count('class="after cloud"') == 2 * 5


def test_only_a_web_page_is_replaced(default_log, tmp_path):
    record(default_log, "model", {"a": (2.0, 1.0)})
    log = TuningLog(default_log)
    for path in (default_log, tmp_path, tmp_path / "no" / "folder.html"):
        with pytest.raises(TilewrightError):
            page.write_report(log, path)
    for _ in range(2):
        page.write_report(log, tmp_path / "report.html")
    assert [file.name for file in tmp_path.iterdir()] == ["report.html"]
    assert len(log.plans()) == 1
