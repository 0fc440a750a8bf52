"""Real schedulers and workers, on loopback or on hosts that are network namespaces.

    with Rig(folder) as rig:
        worker = rig.worker("avx2")          # a Popen: kill it, or stop it with SIGSTOP
        rig.wait_for_workers(1)
        tilewright.tune(model, cluster=rig.cluster)

    with Network(hosts=3) as network, Rig(folder, network=network) as rig:   # the scheduler is on host 0, with TLS
        rig.worker("avx2", host=1)
        subprocess.run(network.on(0, [..., "--cluster", rig.address, *rig.flags]))
        network.cut(1); network.heal(1)

Every process is given its address, so Dask looks none up.
"""

import datetime
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tilewright.tuner.cluster.settings import Cluster

PATIENCE = 180
TILEWRIGHT = [sys.executable, "-m", "tilewright"]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.05)
    return found


def certificates(folder):
    """An authority and one certificate that it signed, as keywords of `Cluster`."""
    folder.mkdir(parents=True)
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "peer")}
    names = {name: x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in keys}
    for name, key in keys.items():
        period = now - datetime.timedelta(days=1), now + datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            names["authority"], names[name], key.public_key(), x509.random_serial_number(), *period
        ).add_extension(x509.BasicConstraints(name == "authority", None), critical=True)
        (folder / f"{name}.pem").write_bytes(builder.sign(keys["authority"], hashes.SHA256()).public_bytes(pem))
    secret = keys["peer"].private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "peer.key").write_bytes(secret)
    return {"tls_ca": folder / "authority.pem", "tls_cert": folder / "peer.pem", "tls_key": folder / "peer.key"}


class Network:
    """Hosts on one bridge, which is on host 0. None has a route to anywhere else, and this machine's are untouched."""

    def __init__(self, hosts):
        self._count, self._holders, self._stack = hosts, [], ExitStack()

    @staticmethod
    def is_available():
        """It takes root, or the capabilities of root."""
        trial = ["unshare", "--net", "ip", "link", "add", "left", "type", "veth", "peer", "name", "right"]
        tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
        return tools and subprocess.run(trial, capture_output=True).returncode == 0

    def __enter__(self):
        with ExitStack() as stack:
            for host in range(self._count):  # A namespace lasts until its holder's input closes.
                command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
                holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
                assert holder.stdout.readline()
                self._holders.append(holder)
                self._ip(host, "link set lo up")
            self._ip(0, "link add hub type bridge", f"addr add {self.ip(0)}/24 dev hub", "link set hub up")
            for host in range(1, self._count):
                self._ip(0, f"link add port{host} type veth peer name wire netns {self._holders[host].pid}")
                self._ip(0, f"link set port{host} master hub up")
                self._ip(host, f"addr add {self.ip(host)}/24 dev wire", "link set wire up")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def ip(self, host):
        return f"10.77.0.{host + 1}"

    def on(self, host, command):
        """The command line that runs a command on a host."""
        return ["nsenter", "--net", "--target", str(self._holders[host].pid), *map(str, command)]

    def cut(self, host):
        """Its packets vanish, and no connection is told."""
        self._ip(0, f"link set port{host} nomaster")

    def heal(self, host):
        self._ip(0, f"link set port{host} master hub")

    def _ip(self, host, *commands):
        subprocess.run(self.on(host, ["ip", "-batch", "-"]), input="\n".join(commands), text=True, check=True)


class Rig:
    """`flags` and `cluster` are what a command and a call need to reach the scheduler at `address`."""

    def __init__(self, folder, network=None, tls=False):
        self.folder, self._network, self._processes = Path(folder), network, []
        self.tls = certificates(self.folder / "tls") if tls or network else {}
        self.flags = [word for name, path in self.tls.items() for word in (f"--{name.replace('_', '-')}", str(path))]
        self.workers = []

    def __enter__(self):
        return self.start_scheduler(port=0)

    def start_scheduler(self, port):
        name = f"scheduler-{len(self._processes)}"
        found = self.folder / name / "address.json"
        command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", self._ip(0), "--port", str(port)]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", found]
        command += [flag + "-file" * (flag == "--tls-ca") for flag in self.flags]
        try:
            self.scheduler = self._start(name, 0, [*command, "--protocol", "tls" if self.tls else "tcp"])
            wait_until(lambda: found.exists() and found.read_text().endswith("}"), "the scheduler")
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(found.read_text())["address"]
        self.cluster = Cluster(self.address, **self.tls, wait=PATIENCE)
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def worker(self, target="native", host=0, program=TILEWRIGHT):
        """Each has a temporary folder of its own, and so counts as a machine of its own. `.log` is what it printed."""
        command = [*program, "worker", "--scheduler", self.address, "--host", self._ip(host), "--target", target]
        self.workers.append(self._start(f"worker-{len(self.workers)}", host, [*command, *self.flags]))
        return self.workers[-1]

    def wait_for_workers(self, count):
        """Until so many have joined, at any time."""

        def have_joined():
            logs = [worker.log.read_text() for worker in self.workers]
            assert not any("error:" in log or "Traceback" in log for log in logs), logs
            return sum("joined" in log for log in logs) >= count

        wait_until(have_joined, f"{count} workers")

    def _ip(self, host):
        return self._network.ip(host) if self._network else "127.0.0.1"

    def _start(self, name, host, command):
        home = self.folder / name
        home.mkdir(parents=True)
        environment = os.environ | {"TMPDIR": str(home), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with (home / "log").open("w") as log:
            command = self._network.on(host, command) if self._network else command
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, cwd=home)
        process.log = home / "log"
        self._processes.append(process)
        return process
