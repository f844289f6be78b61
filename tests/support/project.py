"""A user's folder, in which the tests run the real commands."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import msgspec
import psutil
import tomli_w

from repro.analysis.evidence import Evidence
from repro.analysis.latest import latest_runs

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
CUDA_PYTHONS = {name: os.environ.get(f"STANDIN_{name.upper()}") for name in ("tensorflow", "torch")}
TINY = {"model": "rmsprop-120", "framework": "torch", "batch_size": 2, "units": 4, "seq_length": 5}
TINY |= {"steps": 5, "validation_steps": 0}
SMALL = {"batch_size": 3, "units": 8, "seq_length": 12, "steps": 3, "validation_steps": 1}


def python(name, code, **settings):
    return {"name": name, "command": [sys.executable, "-c", code], **settings}


def faulty(fault, *arguments, **settings):
    command = [sys.executable, str(SUPPORT / "faults.py"), fault, *arguments]
    return {"name": fault, "command": command, "progress": r"step (\d+)", "steps": 5, **settings}


def planted(*faults):
    return {"PYTHONPATH": str(SUPPORT / "planted"), "PLANTED": ",".join(faults)}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


class Project:
    def __init__(self, folder):
        self.folder, self.patience = folder, 400
        self.pythons = {}
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "CUDA_"))}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command compiles all the source
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self.env |= {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "COLUMNS": "200"}
        self.env |= {"TEST_MARK": uuid.uuid4().hex, "REPRO_LEASE_DIR": str(folder / "leases")}
        self.env["TMPDIR"] = tempfile.mkdtemp(prefix="t")  # short, for the sake of sockets
        # Nothing that the developer has set up is found, and nothing is downloaded.
        self.env |= {"REPRO_CACHE": str(folder / "cache"), "PIP_NO_INDEX": "1"}
        self.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}

    def without_gdb(self):
        """`export` would run a crash under it, and it takes long to read a framework's symbols."""
        (tool := Path(self.env["TMPDIR"], "gdb")).write_text("#!/bin/sh\n")
        tool.chmod(0o755)
        self.env["PATH"] = f"{tool.parent}{os.pathsep}{self.env['PATH']}"

    def watch(self, *command, options=(), code=0, check=False):
        options = [*options, *["--no-check"] * (not check)]
        return self.repro("watch", "-m", "cpu", *options, "--", sys.executable, *command, code=code)

    def matrix(self, *cases, name="m.toml", **tables):
        (self.folder / name).write_text(tomli_w.dumps({"cases": list(cases), **tables}), "utf-8")

    def start(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "repro", *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            **options,
        )

    def finish(self, process, code, stdin=None):
        """What it printed, after checking the exit code."""
        try:
            out, self.stderr = process.communicate(stdin, timeout=self.patience)
        finally:
            process.kill()
        assert process.returncode == code, out + self.stderr
        assert "INTERNALERROR" not in out + self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return out

    def repro(self, *arguments, code=0, stdin=None):
        return self.finish(self.start(*arguments), code, stdin)

    def start_run(self, *arguments, tier="cpu", **options):
        fixed = ["-m", tier, "--matrix", "m.toml", *self.python_options]
        return self.start("run", *fixed, *arguments, **options)

    @property
    def python_options(self):
        return [f"--python={name}={python}" for name, python in self.pythons.items()]

    def run(self, *arguments, code=0, tier="cpu"):
        return self.finish(self.start_run(*arguments, tier=tier), code)

    def json(self, *arguments, code=0):
        return json.loads(self.repro(*arguments, "--json", code=code))

    def attempts(self, results="results"):
        """As `repro report --json` gives them, without the cost of starting it."""
        latest = latest_runs(Evidence([self.folder / results], []))
        return json.loads(msgspec.json.encode([a for each in latest for a in each.run.attempts]))

    def by_case(self):
        return {a["case"].rpartition("-")[0]: a for a in self.attempts()}

    def checkpoints(self):
        texts = []
        for file in self.folder.glob("results/*/logs/*.checkpoint"):
            with contextlib.suppress(FileNotFoundError):  # its attempt has just ended
                texts.append(file.read_text())
        return [json.loads(text)["steps"] for text in texts if text]

    def processes(self):
        """Those that this project's commands started, at any remove."""
        found = []
        for process in psutil.process_iter(["environ", "status"]):
            mark = (process.info["environ"] or {}).get("TEST_MARK")
            if mark == self.env["TEST_MARK"] and process.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process)
        return found
