"""Real Prometheus, promtool and amtool for tests: from PATH, or else Debian's packages, unpacked."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from filelock import FileLock

SERVERS_DIRECTORY = Path(__file__).parents[2] / ".servers"


def skip_outside_ci(reason):
    """Skip the test, or fail it in CI, which must run everything."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def find_program(name, package="prometheus"):
    unpacked = SERVERS_DIRECTORY / package / "usr" / "bin" / name
    with FileLock(SERVERS_DIRECTORY / f"{package}.lock"):  # test processes run in parallel
        if not (shutil.which(name) or unpacked.exists()) and shutil.which("apt-get"):
            with tempfile.TemporaryDirectory(dir=SERVERS_DIRECTORY) as scratch:
                subprocess.run(["apt-get", "download", package], cwd=scratch, capture_output=True)
                for archive in Path(scratch).glob("*.deb"):
                    subprocess.run(["dpkg", "-x", archive, Path(scratch, "files")], check=True)
                    Path(scratch, "files").rename(SERVERS_DIRECTORY / package)
    return shutil.which(name) or shutil.which(unpacked) or skip_outside_ci(f"{name} is not installed")


def run_promtool(*arguments, **options):
    process = subprocess.run([find_program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def wait_until(predicate, timeout_s=60):
    """Poll `predicate` and return its first truthy result. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := predicate()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


def is_reachable(url):
    try:
        with urlopen(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def run_server(command, log):
    """Run Prometheus on a free loopback port, and yield its URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with log.open("w") as output:
        process = subprocess.Popen([*command, f"--web.listen-address={address}"], stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or is_reachable(f"http://{address}/-/ready"))
        assert process.poll() is None, log.read_text()
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()


class PrometheusClient:
    def __init__(self, url):
        self.url = url

    def get_data(self, path, **parameters):
        with urlopen(f"{self.url}/api/v1/{path}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def query_series(self, expression, **parameters):
        """Return the labels and the value of each series of `expression`."""
        series = self.get_data("query", query=expression, **parameters)["result"]
        return [(entry["metric"], float(entry["value"][1])) for entry in series]

    def wait_for_series(self, expression):
        """Poll `query_series` until it returns any. Prometheus takes five seconds to begin scraping."""
        return wait_until(lambda: self.query_series(expression))


@contextmanager
def run_prometheus(directory, *urls, flags=(), **config):
    """Run a Prometheus that stores its files in `directory` and scrapes `urls` twice a second."""
    targets = [{"targets": [url.removeprefix("http://") for url in urls]}]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": "unbunch", "static_configs": targets}],
        **config,
    }
    (directory / "prometheus.json").write_text(json.dumps(config))
    files = f"--config.file={directory / 'prometheus.json'}", f"--storage.tsdb.path={directory / 'tsdb'}"
    with run_server([find_program("prometheus"), *files, *flags], directory / "prometheus.log") as url:
        yield PrometheusClient(url)
