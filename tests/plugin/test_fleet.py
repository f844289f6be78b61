"""Hosts are xdist socket gateways on the loopback address, each in a folder of its own."""

import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.project import python, wait_for

HOST = "import os; print('on', os.environ['HOST']);"


@pytest.fixture
def hosts(project):
    servers = {}
    for name in "ab":
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        (project.folder / name).mkdir()
        server = servers[address] = subprocess.Popen(
            [sys.executable, "-m", "execnet.script.socketserver", address],
            cwd=project.folder / name,
            env=project.env | {"HOST": name},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(psutil.Process(server.pid).net_connections)
    yield servers
    for server in servers.values():
        server.kill()
        server.wait()


def start(project, hosts, dist, *options):
    gateways = [f"--tx=socket={address}" for address in hosts]
    return project.start_run("--dist", dist, *gateways, *options)


@pytest.mark.parametrize(("dist", "count"), [("load", 6), ("each", 12)])
def test_results_and_logs_arrive_at_the_controller(project, hosts, dist, count):
    project.matrix(*(python(f"job{n}", HOST) for n in range(6)))
    assert f"PASSED: {count} passed" in project.finish(start(project, hosts, dist), 0)
    names = dict(zip(hosts, "ab", strict=True))
    attempts = project.attempts()
    assert {attempt["stack"]["host"] for attempt in attempts} == set(hosts)
    for attempt in attempts:
        assert Path(attempt["log"]).read_text() == f"on {names[attempt['stack']['host']]}\n"
    assert not list(project.folder.glob("?/results"))


@pytest.mark.parametrize("dist", ["load", "each"])
@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_a_host_that_dies_or_freezes_ends_the_run_red(project, hosts, dist, fate):
    code = (
        HOST
        + "import time; b = os.environ['HOST'] == 'b'; print('step', 3 * b); time.sleep(600 * b)"
    )
    project.matrix(*(python(f"job{n}", code, progress=r"step (\d)") for n in range(5)))
    process = start(project, hosts, dist, "--host-timeout=5s")
    wait_for(lambda: 3 in project.checkpoints())
    address = list(hosts)[1]
    getattr(psutil.Process(hosts[address].pid), fate)()
    out = project.finish(process, 1)
    assert f"host {address} {'died' if fate == 'kill' else 'was silent'}" in out

    attempts = project.attempts()
    assert len(attempts) == (10 if dist == "each" else 5)
    assert [a["steps"] for a in attempts if a["outcome"] == "lost"] == [3]
    unrun = [attempt for attempt in attempts if attempt["outcome"] == "not-run"]
    assert len(unrun) == 4 if dist == "each" else len(unrun) <= 1
    assert all(attempt["case"] in out for attempt in unrun)


def test_the_run_ends_when_every_host_is_gone(project, hosts):
    code = "import time; print('step 3'); time.sleep(600)"
    project.matrix(*(python(f"job{n}", code, progress=r"step (\d)") for n in range(5)))
    process = start(project, hosts, "load")
    wait_for(lambda: project.checkpoints() == [3, 3])
    for server in hosts.values():
        server.kill()
    assert "FAILED: 2 failed, 3 not run" in project.finish(process, 1)


def test_an_unreachable_host_is_a_clear_error(project, hosts):
    project.matrix(python("job", "pass"))
    server = next(iter(hosts.values()))
    server.kill()
    server.wait()
    project.finish(start(project, hosts, "load"), 1)
    assert "a host could not be reached" in project.stderr
