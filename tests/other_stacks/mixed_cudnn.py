"""Break a real cuDNN 8 install as two reporters likely had. Run by `tox -e mixed-cudnn`."""

import contextlib
import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

LIBRARIES = Path(sysconfig.get_path("purelib"), "nvidia/cudnn/lib")


def doctor(title):
    command = [sys.executable, "-m", "repro", "doctor", f"--python=tensorflow={sys.executable}"]
    report = json.loads(subprocess.run([*command, "--json"], stdout=subprocess.PIPE).stdout)
    assert report["environments"]["tensorflow"]["cudnn"] == "8.9.7"
    findings = [each for each in report["findings"] if each["message"].startswith("tensorflow")]
    # TensorFlow 2.16.1 finds no cuDNN wheel by itself, which has a finding of its own.
    findings = [each for each in findings if each["cause"] != "fallback"]
    print(
        f"{title}:",
        *[f"{f['cause']}: {f['message']}" for f in findings] or ["no finding"],
        sep="\n  ",
    )
    return {finding["cause"] for finding in findings}


@contextlib.contextmanager
def without(name):
    aside = (LIBRARIES / name).rename(LIBRARIES.parent / "aside")
    try:
        yield LIBRARIES / name
    finally:
        aside.replace(LIBRARIES / name)


download = ["download", "-q", "--no-deps", "-d", sys.argv[1], "nvidia-cudnn-cu12==8.9.6.50"]
subprocess.run([sys.executable, "-m", "pip", *download], check=True)
older = zipfile.ZipFile(next(Path(sys.argv[1]).glob("*8.9.6.50*.whl")))

assert not doctor("untouched") & {"library-mismatch", "missing-library"}
with without("libcudnn_adv_train.so.8") as path:
    path.write_bytes(older.read(f"nvidia/cudnn/lib/{path.name}"))
    assert doctor("libcudnn_adv_train from 8.9.6") == {"library-mismatch"}
with without("libcudnn_adv_infer.so.8"):
    assert doctor("libcudnn_adv_infer removed") == {"missing-library"}
