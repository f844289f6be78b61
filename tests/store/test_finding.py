"""An earlier run must never stand in for the latest."""

import time

import pytest

from repro.analysis.verdict import verdict
from repro.common.errors import InputError
from repro.report import text
from repro.store.finding import load_latest
from repro.store.prune import prune_logs
from tests.support.jobs import command
from tests.support.runs import CRASH, attempt, write_run

X, Y = command("x", "true"), command("y", "true")
NOW, DAY = time.time() - 60, 86_400


def shard(folder, number, started, label=None):
    each = [X, Y][number - 1]
    write_run(
        folder / f"s{number}", [each], [attempt(each.id)], started, shard=(number, 2), label=label
    )


def merged(folder):
    return verdict(load_latest(folder / "s1", folder / "s2"))


@pytest.mark.parametrize("labels", [[None, None], ["1", "2"], ["nightly", "nightly"]])
@pytest.mark.parametrize("tonight", [1, 2])
@pytest.mark.parametrize("gap", [10, DAY])
def test_last_nights_shard_does_not_stand_in(tmp_path, labels, tonight, gap):
    shard(tmp_path, 1, NOW - gap, labels[0])
    shard(tmp_path, 2, NOW - gap + 1, labels[0])
    assert merged(tmp_path).exit_code == 0
    shard(tmp_path, tonight, NOW, labels[1])
    assert merged(tmp_path).problems == [f"missing from the results: shard {3 - tonight}/2"]


def test_halves_of_two_nights_make_no_whole(tmp_path):
    shard(tmp_path, 1, NOW - DAY)
    shard(tmp_path, 2, NOW)
    assert merged(tmp_path).exit_code == 1


@pytest.mark.parametrize("left", ["", "junit.xml", "lock", "run/journal.jsonl"])
def test_a_night_that_recorded_nothing_is_not_the_night_before(tmp_path, left):
    tuesday = tmp_path / time.strftime("%Y%m%d-%H%M%S", time.gmtime(NOW))
    write_run(tmp_path / "monday", [X], [attempt(X.id)], NOW - DAY)
    (tuesday / left).parent.mkdir(parents=True, exist_ok=True)
    (tuesday / left).touch() if left else (tuesday).mkdir()
    with pytest.raises(InputError, match="recorded nothing"):
        load_latest(tmp_path)
    write_run(tmp_path / "wednesday", [X], [attempt(X.id)], time.time() + 5)
    assert verdict(load_latest(tmp_path)).exit_code == 0


def test_a_link_to_a_run_is_not_another_run(tmp_path):
    run = write_run(tmp_path, [X], [attempt(X.id, **CRASH)])
    (tmp_path / "latest").symlink_to(run)
    assert prune_logs(tmp_path, keep=1) == (0, 0)
    assert "logs/" in text.failures(load_latest(tmp_path).attempts)
    assert prune_logs(tmp_path, keep=0)[0] == 1
    assert "logs/" not in text.failures(load_latest(tmp_path).attempts)
