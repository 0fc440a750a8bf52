import subprocess
import sys

import onnx
import pytest
from cluster_rigs import certificates
from onnx_models import floats, parse

import tilewright
from tilewright.cli.app import main
from tilewright.compiler.target import Target
from tilewright.tuner.cluster.roster import Roster, announce
from tilewright.tuner.cluster.settings import Cluster, security_of

TLS = {"tls_ca": "ca.pem", "tls_cert": "own.pem"}
MODEL = parse("net (float[4, 8] x) => (float[4, 8] y) { y = MatMul(x, w) }", w=floats(8, 8))


@pytest.mark.parametrize(
    ("given", "options", "address"),
    [
        ("127.0.0.1:9", {}, "tcp://127.0.0.1:9"),
        ("localhost", {}, "tcp://localhost:8786"),
        ("tcp://[::1]:9", {}, "tcp://[::1]:9"),
        ("10.77.0.1:9", TLS, "tls://10.77.0.1:9"),
        ("10.77.0.1:9", {"insecure": True}, "tcp://10.77.0.1:9"),
    ],
)
def test_an_address_is_completed(given, options, address):
    assert Cluster(given, **options).address == address


@pytest.mark.parametrize(
    ("given", "options", "complaint"),
    [
        ("10.77.0.1:9", {}, "not a loopback address"),
        ("0.0.0.0:9", {}, "not a loopback address"),
        ("127.0.0.1.invalid:9", {}, "not a loopback address"),
        ("tls://127.0.0.1:9", {}, "needs certificates"),
        ("tcp://10.77.0.1:9", TLS, "would not use the certificates"),
        ("127.0.0.1:9", {"tls_cert": "own.pem"}, "both"),
        ("10.77.0.1:9", {"insecure": "no"}, "True or False"),
        ("127.0.0.1:9", {"wait": -1}, "above 0"),
        *((text, {}, "not the address") for text in ("", "http://127.0.0.1", "127.0.0.1:x", "a@127.0.0.1", "[", 7)),
    ],
)
def test_unsafe_and_malformed_settings_are_refused(given, options, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        Cluster(given, **options)


def test_a_file_that_is_no_certificate_is_named(tmp_path):
    own, other = certificates(tmp_path / "own"), certificates(tmp_path / "other")
    for change in ({"tls_ca": tmp_path / "missing.pem"}, {"tls_key": other["tls_key"]}):
        with pytest.raises(tilewright.TilewrightError, match=f"cannot use .*{next(iter(change.values()))}"):
            security_of(Cluster("127.0.0.1:9", **own | change))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("worker --scheduler 10.77.0.1:9", "--insecure"),
        ("worker --scheduler 127.0.0.1:9 --host 10.77.0.2", "--insecure"),
        ("worker --scheduler 127.0.0.1:9 --host 0.0.0.0 --insecure", "one address of this machine"),
        ("worker --scheduler 127.0.0.1:9 --target z80", "no target named"),
        ("tune net.onnx --cluster 10.77.0.1:9", "--insecure"),
        ("tune net.onnx --insecure", "--cluster"),
        ("tune net.onnx --target all", "--cluster"),
    ],
)
def test_commands_refuse_before_they_connect(arguments, complaint, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "net.onnx")
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert complaint in capsys.readouterr().err


def test_without_dask_only_a_cluster_is_missed(tmp_path):
    onnx.save(MODEL, tmp_path / "net.onnx")
    program = "import sys; sys.modules.update(dask=None, distributed=None); from tilewright.cli.app import main; main()"
    command = [sys.executable, "-c", program, "tune", tmp_path / "net.onnx", "--trials", "1", "--budget", "600"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    refused = subprocess.run([*command, "--cluster", "127.0.0.1:9"], capture_output=True, text=True)
    assert (refused.returncode, ".[cluster]" in refused.stderr) == (2, True)


def test_cpus_that_share_an_instruction_set_are_apart():
    intel, amd = (Target("x86_64", frozenset({"sse4.2"}), vendor, 32 << 10, 1 << 20) for vendor in ("intel", "amd"))
    told = [announce(target)[0] | {"cores": cores} for target, cores in [(intel, 8), (intel, 4), (amd, 2)]]
    roster = Roster.of({"plain": {}} | {f"w{n}": {"tilewright": each, "last_seen": 0} for n, each in enumerate(told)})
    assert {(pool.target, pool.workers, pool.cores) for pool in roster.pools("sse")} == {(intel, 2, 4), (amd, 1, 2)}
    assert [pool.target for pool in roster.pools(amd.key)] == [amd]
    assert [member.address for member in roster.serving(intel, threads=6)] == ["w0"]
