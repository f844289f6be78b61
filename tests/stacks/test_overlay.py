import socket
import sys

import pytest

from repro.cases.matrix import load_matrix
from repro.common.errors import InputError
from repro.common.versions import parse_pins
from repro.stacks.environment import Environments
from tests.support.project import TINY, python, wait_for
from tests.support.standin import compile_library

SAYS = python("job", "import demo; print('demo', demo.__version__); assert not demo.BAD")


@pytest.fixture
def demo(project, index):
    for version in ("1.0", "2.0.1"):
        index.add("demo", version, f"BAD = {version > '2'}")
    project.matrix(SAYS)
    return project


def test_pins_as_people_type_them():
    assert parse_pins(["Nvidia_CUDNN-cu13 == 9.20  b==v1", "b==1"]) == (
        "b==1",
        "nvidia-cudnn-cu13==9.20",
    )
    for wrong in ("", "torch", "torch>=2", "torch=2", "--index-url==1", "a==1 a==2", "../a==1"):
        with pytest.raises(InputError):
            parse_pins([wrong])


def test_a_replaced_package_is_recorded_and_kept_for_use_offline(demo, index):
    demo.run("--with=demo==1.0")
    assert "--with=demo==2.0" in demo.run("--with", "Demo==2.0", code=1)
    (attempt,) = demo.attempts()
    assert (attempt["loaded"], attempt["stack"]["replaced"]) == ({"demo": "2.0.1"}, "demo==2.0.1")
    index.folder.rename(index.folder.with_name("gone"))
    demo.run("--with=demo==1.0")
    assert "overlays/demo-1.0-" in demo.repro("cache")
    assert not demo.json("cache", "--clear")["entries"]


def test_a_matrix_sweeps_releases_side_by_side(demo):
    demo.matrix(SAYS | {"with": ["demo==1.0", "demo==2.0.1"]})
    rows = [line.split() for line in demo.run(code=1).splitlines()]
    assert ["model", "command", "with", "demo==1.0", "command", "with", "demo==2.0.1"] in rows
    assert ["job", "1", "passed", "1", "failed"] in rows
    demo.run("--with=demo==1.0", code=4)
    assert "the matrix replaces that too" in demo.stderr


def test_a_pass_on_another_copy_is_no_pass(demo):
    (demo.folder / "own").mkdir()
    (demo.folder / "own/demo.py").write_text("")
    demo.matrix(
        python("shadowed", "import sys; sys.path.insert(0, 'own'); import demo"),
        {"name": "isolated", "command": [sys.executable, "-I", "-c", "pass"]},
        python("unused", "pass"),
    )
    out = demo.run("--with=demo==1.0", code=1)
    outcomes = {name: attempt["outcome"] for name, attempt in demo.by_case().items()}
    assert outcomes == {"shadowed": "fallback", "isolated": "fallback", "unused": "passed"}
    demo.run("--with=demo==1.0", "--baseline=results", code=1)
    assert "own/demo.py loaded instead of demo==1.0" in out
    assert "demo WAS NOT SEEN TO LOAD" in out


def test_models_use_it_and_a_cudnn_that_does_not_load_is_no_pass(project, index):
    index.add("tqdm", "0.1")
    index.add("tensorflow", "0.1")
    index.add("nvidia-cudnn-cu13", "9.20.0.48", files={"nvidia/cudnn/lib/libcudnn_x.so.9": ""})
    project.matrix(TINY)
    assert "torch does not use tensorflow" in project.run("--with=tensorflow==0.1", code=5)
    assert "was never loaded" in project.run("--with=nvidia-cudnn-cu13==9.20", code=1)
    index.add("tomli-w", "0.1")
    project.run("--with=tomli-w==0.1")
    assert project.attempts()[0]["loaded"] == {"tomli-w": "0.1"}


def test_watch_and_then_triage_keep_the_release(demo):
    demo.repro("watch", "-m", "cpu", "--with=demo==2.0", "--", *SAYS["command"], code=1)
    assert demo.json("triage", "--run=results", "--program")["reproduced"]
    demo.json("triage", "--run=results", "--program", "--with=demo==1.0", "--budget=6s", code=1)


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        ("no-version", "no demo 3 for here; the newest is 2.0.1"),
        ("no-import", "cannot be imported"),
        ("corrupt", "unavailable: demo==3"),
        ("no-network", "cannot be reached"),
        ("no-room", "the disk is full"),
    ],
)
def test_a_failed_install_gives_an_error_and_leaves_nothing(demo, index, trouble, said):
    options = {}
    if trouble == "no-import":
        index.add("demo", "3", "import nothing_of_that_name")
    elif trouble == "corrupt":
        index.add("demo", "3").write_text("half a download")
    elif trouble == "no-room":
        import resource
        import signal

        def small_disk():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
            resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))

        index.add("demo", "3", "#" * 10**6)
        options = {"preexec_fn": small_disk}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if trouble == "no-network":
            url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
            demo.env |= {"PIP_INDEX_URL": url, "UV_HTTP_RETRIES": "0"}
        out = demo.finish(demo.start_run("--with=demo==3", **options), 4)
    assert said in demo.stderr
    assert "hunter2" not in demo.stderr
    assert "PASSED" not in out
    assert "FAILED" not in out
    assert not list(demo.folder.glob("cache/*/overlays/*"))


def test_a_killed_install_is_not_used_and_two_at_once_make_one(demo, index):
    waits = "import os, time\nopen('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(.05)"
    index.add("demo", "3", f"BAD = False\n{waits}")
    killed = demo.start_run("--with=demo==3")
    wait_for((demo.folder / "begun").exists)
    demo.repro("cache", "--clear", code=4)
    assert f"process {killed.pid} is using the cache" in demo.stderr
    killed.kill()
    killed.communicate()
    assert not list(demo.folder.glob("cache/*/overlays/*"))
    both = [demo.start_run("--with=demo==3", f"--results={name}") for name in "ab"]
    (demo.folder / "go").touch()
    assert all("PASSED" in demo.finish(process, 0) for process in both)
    assert len(list(demo.folder.glob("cache/*/overlays/*"))) == 1


@pytest.mark.parametrize(("library", "code"), [("libcudnn_x.so", 0), ("./libcudnn_x.so", 1)])
def test_a_forked_child_says_which_cudnn_it_loaded(project, index, library, code):
    compile_library(project.folder / "libcudnn_x.so", "-xc", "/dev/null")
    binary = (project.folder / "libcudnn_x.so").read_bytes()
    index.add("nvidia-cudnn-cu13", "9.2", files={"nvidia/cudnn/lib/libcudnn_x.so": binary})
    load = f"import ctypes, os; os.wait() if os.fork() else (ctypes.CDLL({library!r}), os._exit(0))"
    project.matrix(python("job", load))
    project.run("--with=nvidia-cudnn-cu13==9.2", code=code)


def test_only_a_release_that_is_not_cached_needs_a_download(demo, monkeypatch):
    demo.run("--with=demo==1.0")
    monkeypatch.setenv("REPRO_CACHE", demo.env["REPRO_CACHE"])
    (case,) = load_matrix(str(demo.folder / "m.toml"), ["cpu"])
    needs = [Environments({}, (f"demo=={v}",)).needs_download(case) for v in ("1.0", "2.0.1")]
    assert needs == [False, True]
