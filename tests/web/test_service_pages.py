"""The service's pages, as a real browser shows them."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import onnx
import pytest
from cluster_rigs import Rig, wait_until
from onnx_models import floats, parse
from playwright.sync_api import expect
from real_browser import PATIENCE, assert_fits_every_screen
from real_logs import SERVERS
from running_service import running_service

from tilewright import TuningLog

READ, WRITE = "read-" * 4, "write-" * 4
HOSTILE = "<img src=x onerror=\"document.title='owned'\">&amp;"

pytest_plugins = ["real_browser", "real_logs"]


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


def choose(tab, model):
    tab.get_by_label("ONNX model").set_input_files(model)
    tab.locator("form details").evaluate("details => details.open = true")


def submit(tab, model, **fields):
    choose(tab, model)
    tab.get_by_label("External data").set_input_files(model.with_name("weights"))
    tab.get_by_label("Size of N").fill("8")
    for name, value in ({"threads": "1", "budget": "5m"} | fields).items():
        tab.locator(f"[name={name}]").fill(value)
    tab.get_by_role("button", name="Tune").click()


def await_the_end(tab):
    tab.wait_for_url("**/jobs/*")
    expect(status(tab)).to_have_text(re.compile("gain|failed|no trials|not measured"))
    return status(tab).inner_text()


def status(tab):
    return tab.locator("dl .badge")


def chart(tab, name):
    return tab.get_by_label(name)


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
    assert (await_the_end(tab) in ("gain", "no gain"), tab.evaluate("window.wasNotReloaded")) == (True, True)
    return tab.url


def test_a_jobs_page_shows_its_events_and_its_result(tab, finished_job, service):
    tab.goto(finished_job)
    assert (tab.inner_text("h1"), tab.locator("img").count()) == (HOSTILE, 0)
    assert all(phase in tab.inner_text("table") for phase in ("profiling", "searching", "confirming"))
    assert "whole model" in chart(tab, "Time of each kernel").text_content()
    assert chart(tab, "Speed-up over the trials").bounding_box()["height"] > 200
    assert tab.get_by_role("button", name="Cancel job").count() == 0
    [logged] = TuningLog(service.db).jobs(model=HOSTILE)
    assert tab.inner_text(".outcome") == logged.account.sentence
    assert f"db='{service.url}', shapes={{'x': (8, 32)}}, threads=1" in tab.inner_text(".use")
    assert f"{logged.cpu} on {socket.gethostname()}" in tab.inner_text(".holds")


def walk_through_the_pages(tab, job):
    def follow(name):
        tab.get_by_role("link", name=name).first.click()
        tab.wait_for_load_state()
        assert tab.locator("img").count() == 0
        assert_fits_every_screen(tab)

    tab.goto(job)
    assert_fits_every_screen(tab)
    follow("Jobs")
    follow("Models")
    follow(HOSTILE)
    assert [chart(tab, name).count() for name in ("Speed-up of each model", "Time of each kernel")] == [1, 1]
    records = tab.request.get(tab.get_by_role("link", name="Download").get_attribute("href"))
    assert '"type":"plan"' in records.text()
    follow("matmul")
    assert all(text in tab.inner_text("main") for text in ("24,576", "What compile runs", HOSTILE))
    assert tab.locator("td .detail").first.inner_text() == "y", "the layer"
    target = tab.locator("td a[href^='/targets']").first.inner_text()
    follow("Kernels")
    follow("Targets")
    expect(tab.locator("#fleet")).to_contain_text(f"{target}1 worker")
    follow(target)
    assert chart(tab, "Speed-up of each model").count() == 1


def test_links_lead_through_all_pages_and_each_fits_every_screen(tab, finished_job):
    walk_through_the_pages(tab, finished_job)


@pytest.mark.slow
@pytest.mark.parametrize("new_log", SERVERS, indirect=True)
def test_the_pages_with_postgresql_and_a_cluster_behind_them(browser, model, any_log, tmp_path):
    with Rig(tmp_path / "cluster") as rig:
        rig.worker()
        rig.wait_for_workers(1)
        with (
            running_service(tmp_path, "--db", any_log, "--cluster", rig.address) as service,
            signed_in(browser, service, "") as tab,
        ):
            submit(tab, model, trials="2")
            assert await_the_end(tab) in ("gain", "no gain")
            assert socket.gethostname() in tab.inner_text(".holds")
            walk_through_the_pages(tab, tab.url)


def test_the_api_page_lists_the_routes_and_loads_nothing_from_elsewhere(browser, service):
    with signed_in(browser, service, READ) as reader:
        reader.goto("/docs")
        expect(reader.locator("body")).to_contain_text("/v1/fleet")


NGINX = """daemon off; master_process off; pid {0}/pid; events {{}}
http {{
  access_log off; client_body_temp_path {0}; proxy_temp_path {0};
  fastcgi_temp_path {0}; uwsgi_temp_path {0}; scgi_temp_path {0};
  server {{ listen 127.0.0.1:{1}; location / {{ proxy_pass {2}; proxy_set_header Host {3}; }} }}
}}"""


@pytest.mark.parametrize("host", ["$host", pytest.param("$host:443", marks=pytest.mark.slow)])
def test_behind_nginx_that_changes_the_port_in_host(browser, service, model, host, tmp_path):
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or pytest.skip("no nginx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "conf").write_text(NGINX.format(tmp_path, port, service.url, host))
    proxy = SimpleNamespace(url=f"http://127.0.0.1:{port}")
    with subprocess.Popen([nginx, "-c", tmp_path / "conf", "-e", "stderr"]) as server:
        try:
            wait_until(lambda: (tmp_path / "pid").exists() or server.poll(), "nginx")
            for origin, expected in ((proxy.url, 201), ("http://other.test", 403)):
                headers = {"Origin": origin, "Authorization": f"Bearer {WRITE}"}
                assert httpx.post(f"{proxy.url}/v1/uploads", headers=headers, trust_env=False).status_code == expected
            with signed_in(browser, proxy, WRITE) as tab:
                choose(tab, model)
                expect(tab.locator("#sizes")).to_contain_text("x: N")
        finally:
            server.terminate()


def test_health_answers_a_probe_without_a_host(service):
    with socket.create_connection(("127.0.0.1", service.port)) as probe:
        probe.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert b" 200 " in probe.recv(100)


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
    choose(tab, model)
    tab.get_by_role("button", name="Tune").click()
    expect(tab.locator("output")).to_contain_text("Give a size for N")
    assert_fits_every_screen(tab)
    tab.get_by_label("Size of N").fill("8")
    tab.get_by_label("Budget", exact=True).fill("soon")
    for shapes, cause in (("8x32", "no input name"), ("x=Nx32", "in numbers"), ("", "the budget must be a time")):
        tab.get_by_label("Whole shapes").fill(shapes)
        tab.get_by_role("button", name="Tune").click()
        expect(tab.locator("output")).to_contain_text(cause)


def test_the_form_takes_shapes_as_people_write_them(tab, model):
    tab.goto("/")
    choose(tab, model)
    tab.get_by_label("Budget", exact=True).fill("soon")  # So that no job runs.
    for sizes, whole, expected in [
        ("4, 8", "", {"x": [[4, 32], [8, 32]]}),
        ("4", "x=8x32", {"x": [[4, 32]]}),
        ("", "--shape x=8x32", {"x": [[8, 32]]}),
        ("", "x = 4, 8 x 32, 2=1x3", {"x": [[4, 32], [8, 32]], "2": [[1, 3]]}),
        ("", "x=8, 32 y=(1, 2) s=scalar", {"x": [[8, 32]], "y": [[1, 2]], "s": [[]]}),
    ]:
        tab.get_by_label("Size of N").fill(sizes)
        tab.get_by_label("Whole shapes").fill(whole)
        with tab.expect_request("**/v1/jobs") as sent:
            tab.get_by_role("button", name="Tune").click()
        assert sent.value.post_data_json["shapes"] == expected


@pytest.mark.slow
def test_a_failed_job_is_corrected_and_run_again_without_an_upload(tab, model):
    files = [tab.request.post("/v1/uploads", data=path.read_bytes()) for path in (model, model.with_name("weights"))]
    digest, weights = (file.json()["digest"] for file in files)
    request = {"model": digest, "external_data": {"weights": weights}, "name": "again", "threads": 1, "trials": 1}
    tab.goto(f"/jobs/{tab.request.post('/v1/jobs', data=request).json()['id']}")
    expect(tab.locator(".failure")).to_contain_text("free dimension 'N'")
    tab.get_by_label("Size of N").fill("4")
    assert_fits_every_screen(tab)
    with tab.expect_navigation():
        tab.get_by_role("button", name="Run again").click()
    assert await_the_end(tab) in ("gain", "no gain")


def test_a_reader_is_asked_for_the_write_token_and_can_then_cancel(browser, service, model, tab):
    with signed_in(browser, service, READ) as reader:
        choose(reader, model)
        reader.get_by_role("button", name="Never mind").click()
        expect(reader.locator("output")).to_contain_text("may only read")
        reader.get_by_role("button", name="Tune").click()
        for token in ("wrong", WRITE):
            expect(reader.get_by_text("That token is wrong")).to_be_visible(visible=token == WRITE)
            reader.get_by_label("Write token").fill(token)
            reader.get_by_role("button", name="Go on").click()
        expect(reader.locator("output")).to_contain_text("Give a size")
        submit(reader, model, title="cancelled")
        reader.get_by_role("button", name="Cancel job").click()
        expect(status(reader)).to_have_text("cancelled")
        expect(reader.get_by_role("button", name="Run again")).to_be_visible()


def test_a_refresh_keeps_the_focus_and_the_scroll(tab, finished_job):
    tab.set_viewport_size({"width": 390, "height": 300})
    tab.goto("/")
    tab.get_by_role("link", name=HOSTILE).first.focus()
    place = "[document.activeElement.href, Math.round(document.activeElement.getBoundingClientRect().top / 10)]"
    before = tab.evaluate(place)
    upload = tab.request.post("/v1/uploads", data=b"no model").json()
    tab.request.post("/v1/jobs", data={"model": upload["digest"], "name": "newcomer"})
    expect(tab.get_by_role("link", name="newcomer")).to_be_attached()
    assert tab.evaluate(place) == before


@pytest.mark.slow
def test_a_live_page_says_when_the_service_is_away(tab):
    tab.goto("/")
    tab.context.set_offline(True)
    expect(tab.locator("#outage")).to_be_visible()
    tab.context.set_offline(False)
    expect(tab.locator("#outage")).to_be_hidden()
