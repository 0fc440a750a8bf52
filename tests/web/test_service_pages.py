"""The service's pages, as a real browser shows them."""

import re
import shutil
from contextlib import contextmanager

import onnx
import pytest
from onnx_models import floats, parse
from playwright.sync_api import expect, sync_playwright
from running_service import running_service

READ, WRITE = "read-" * 4, "write-" * 4
HOSTILE = "<img src=x onerror=\"document.title='owned'\">&amp;"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE = 300_000  # In milliseconds.


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("no Chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    tokens = {"TILEWRIGHT_READ_TOKEN": READ, "TILEWRIGHT_WRITE_TOKEN": WRITE}
    with running_service(tmp_path_factory.mktemp("service"), env=tokens) as service:
        yield service


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / f"{HOSTILE}.onnx"
    proto = parse("g (float[N,32] x) => (float[N,48] y) { y = MatMul(x, w) }", w=floats(32, 48))
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


@contextmanager
def signed_in(browser, service, token):
    """The tab may ask for nothing but the service, and may log no fault but a refused request."""
    with browser.new_context(base_url=service.url, http_credentials={"username": "", "password": token}) as context:
        tab, requests, faults = context.new_page(), [], []
        tab.set_default_timeout(PATIENCE)
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(error.message))
        tab.goto("/")
        yield tab
    assert [url for url in requests if not url.startswith(f"{service.url}/")] == []
    assert [fault for fault in faults if not fault.startswith("Failed to load resource")] == []


def submit(tab, model, **fields):
    tab.get_by_label("ONNX model").set_input_files(model)
    tab.locator("form details").evaluate("details => details.open = true")
    tab.get_by_label("External data").set_input_files(model.with_name("weights"))
    for name, value in ({"shapes": "x=8x32", "threads": "1", "budget": "5m"} | fields).items():
        tab.locator(f"[name={name}]").fill(value)
    tab.get_by_role("button", name="Tune").click()


def status(tab):
    return tab.locator("dl .badge")


def chart(tab, name):
    return tab.get_by_role("img", name=name)


@pytest.fixture(scope="module")
def tab(browser, service):
    with signed_in(browser, service, WRITE) as tab:
        assert "No job yet" in tab.inner_text("main")
        yield tab


@pytest.fixture(scope="module")
def finished_job(tab, model):
    """The page of a job that the tab has submitted, and has watched finish without a reload."""
    tab.goto("/")
    submit(tab, model, trials="2")
    tab.wait_for_url("**/jobs/*")
    tab.evaluate("window.wasNotReloaded = true")
    expect(status(tab)).to_have_text(re.compile("finished|failed"))
    assert (status(tab).inner_text(), tab.evaluate("window.wasNotReloaded")) == ("finished", True)
    return tab.url


def test_a_jobs_page_shows_its_events_and_its_result(tab, finished_job):
    tab.goto(finished_job)
    assert (tab.inner_text("h1"), tab.locator("img").count()) == (HOSTILE, 0)
    assert all(phase in tab.inner_text("table") for phase in ("profiling", "searching", "confirming"))
    assert "whole model" in chart(tab, "Time of each kernel").text_content()
    assert chart(tab, "Speed-up over the trials").bounding_box()["height"] > 200
    assert tab.get_by_role("button", name="Cancel job").count() == 0


def test_links_lead_from_a_model_to_its_kernels_and_targets(tab, finished_job):
    def follow(name):
        tab.get_by_role("link", name=name).first.click()
        tab.wait_for_load_state()
        assert tab.locator("img").count() == 0
        assert tab.evaluate("document.documentElement.scrollWidth") <= 380

    tab.set_viewport_size({"width": 380, "height": 700})
    follow("Models")
    follow(HOSTILE)
    assert [chart(tab, name).count() for name in ("Speed-up of each model", "Time of each kernel")] == [1, 1]
    records = tab.request.get(tab.get_by_role("link", name="Download").get_attribute("href"))
    assert '"type":"plan"' in records.text()
    follow("Its kernels")
    follow("matmul")
    assert all(text in tab.inner_text("main") for text in ("24,576", "registers(", "Latest trials", HOSTILE))
    target = tab.locator("td a").first.inner_text()
    follow("Targets")
    expect(tab.locator("#fleet")).to_contain_text(f"{target}1 worker")
    follow(target)
    assert chart(tab, "Speed-up of each model").count() == 1
    tab.set_viewport_size({"width": 1280, "height": 720})


def test_kernels_can_be_filtered(tab, finished_job):
    for query, text in {
        "kind=matmul&shape=": "32",
        "kind=conv": "No record fits",
        "model=/etc/hostname": "holds no model",
        "shape=%00": "must be given as text",
    }.items():
        assert tab.goto(f"/kernels?{query}").ok
        assert text in tab.inner_text("main")


def test_what_does_not_exist_has_a_page_that_says_so(tab):
    for part in ("jobs", "models", "kernels", "targets"):
        for name in ("nothing", "%00", "%ff"):
            answer = tab.request.get(f"/{part}/{name}")
            assert (answer.status, "Nothing to show" in answer.text()) == (404, True)


def test_the_form_shows_why_a_job_is_refused(tab, model):
    tab.goto("/")
    for fields, cause in (({"shapes": "8x32"}, "no input name"), ({"budget": "soon"}, "the budget must be a time")):
        submit(tab, model, **fields)
        expect(tab.locator("output")).to_contain_text(cause)


@pytest.mark.slow
def test_a_failed_job_shows_its_cause_and_the_list_follows(tab, model):
    tab.goto("/")
    upload = tab.request.post("/v1/uploads", data=b"no model").json()
    tab.request.post("/v1/jobs", data={"model": upload["digest"], "name": "broken"})
    expect(tab.get_by_role("row", name="broken")).to_contain_text("failed")
    tab.get_by_role("link", name="broken").click()
    expect(tab.locator(".failure")).to_contain_text("not an ONNX model")


def test_a_reader_is_asked_for_the_write_token_and_can_then_cancel(browser, service, model, tab):
    with signed_in(browser, service, READ) as reader:
        submit(reader, model, shapes="x=64x32")
        reader.get_by_role("button", name="Never mind").click()
        expect(reader.locator("output")).to_contain_text("may only read")
        reader.get_by_role("button", name="Tune").click()
        reader.get_by_label("Write token").fill(WRITE)
        reader.get_by_role("button", name="Go on").click()
        reader.get_by_role("button", name="Cancel job").click()
        expect(status(reader)).to_have_text("cancelled")


def test_a_live_page_says_when_the_service_is_away(tab):
    tab.goto("/")
    tab.context.set_offline(True)
    expect(tab.locator("#outage")).to_be_visible()
    tab.context.set_offline(False)
    expect(tab.locator("#outage")).to_be_hidden()
