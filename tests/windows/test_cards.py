from itertools import pairwise

from tests.support.cards import GRAPHICS_EXCEPTION, RESET, sets
from tests.support.project import python


def records(event):
    now = "datetime.datetime.now(datetime.UTC).isoformat()"
    return f"import datetime; open('gpus/events', 'w').write({event!r}.replace('WHEN', {now}))"


def test_run_reads_the_event_log_for_the_attempts_time(project, gpus):
    project.matrix(
        python("reset", records(RESET)),
        python("later", "pass"),
        python("fault", records(GRAPHICS_EXCEPTION)),
    )
    assert "nvlddmkm stopped responding" in project.run(tier="gpu", code=1)
    attempts = project.attempts()
    assert [each["cause"] for each in attempts] == ["watchdog", "none", "illegal-access"]
    assert "event log" in attempts[1]["gpu"]["xid_sources"]


def test_run_leases_the_card_under_wddm(project, gpus):
    (gpus / "graphics_pid0").write_text("777")
    (gpus / "pid0").write_text("778")
    span = "import time; began = time.time(); time.sleep(1); print(began, time.time())"
    project.matrix(*(python(f"job{n}", span) for n in range(2)))
    runs = [project.start_run(f"--results={name}", tier="gpu") for name in "ab"]
    assert all("PASSED on the GPU" in project.finish(each, 0) for each in runs)
    spans = sorted(log.read_text().split() for log in project.folder.glob("?/*/logs/*.log"))
    assert len(spans) == 4
    assert all(float(one[1]) <= float(other[0]) for one, other in pairwise(spans))
    assert project.attempts("a")[0]["gpu"]["other_processes"] == [777, 778]


def test_run_takes_a_card_out_that_fails_its_health_probe(project, gpus):
    project.matrix(python("killer", sets("corrupt", 1, "exit(1)")), python("next", "pass"))
    assert "its memory is corrupt" in project.run(tier="gpu", code=1)
    assert project.attempts()[1]["outcome"] == "not-run"
