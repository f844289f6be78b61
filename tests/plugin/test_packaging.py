import subprocess
import sys
import zipfile

from tests.support.project import ROOT


def test_the_built_wheel_runs_the_suite_in_any_folder(project):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", project.folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(project.folder.glob("*.whl"))).extractall(project.folder / "site")
    project.env["PYTHONPATH"] = str(project.folder / "site")
    (project.folder / "conftest.py").write_text("raise SystemExit('another project')")
    (project.folder / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    out = project.run("--matrix=smoke", "-v", "-k", "rmsprop and torch")
    assert "tests/test_reported_models.py::test_case[rmsprop-120-torch-b256-u32-t120-s3-cpu]" in out
    assert "PASSED: 1 passed" in out
    project.repro("report", "results", "--html=report.html")
    project.repro("export", "imdb-torch-b64-u64-t2537-s1173-gpu")
