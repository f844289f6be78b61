from dataclasses import replace

from repro.watch.progress import WatchedProgress
from repro.worker.channel import as_line
from repro.worker.protocol import Call, Calling, Importing, Optimized, Returned

CALL = Call("torch", "lstm", 1, 4, 8, 1, 10, 2, "tf32", "none", True, "gpu", True)


def told(*events):
    progress = WatchedProgress(None)
    progress.take_events(b"".join(e if isinstance(e, bytes) else as_line(e) for e in events))
    progress.look(last=True)
    return progress.told


def test_ever_new_lengths_keep_the_longest_and_every_other_layer():
    other = replace(CALL, cell="gru", seq_length=1)
    lengths = [replace(CALL, seq_length=length * 37 % 1000 + 1) for length in range(1000)]
    result = told(*(Calling((call,)) for call in [other, *lengths]))
    assert len(result.calls) == 100
    assert {other, replace(CALL, seq_length=1000)} < set(result.calls)
    assert result.watched.more_calls
    assert result.watched.in_flight == (lengths[-1],)


def test_a_call_that_fell_back_is_not_kept_as_cudnns():
    (call,) = told(Calling((CALL,)), Returned(cudnn=False)).calls
    assert (call.cudnn, "cuDNN's result was used" in call.why_not) == (False, True)


def test_steps_are_not_summed_over_optimizers_or_ranks():
    assert told(*[Optimized(7), Optimized(8)] * 5).steps == 5
    first, second = (b"%d 1 %b" % (pid, as_line(Optimized(7))) for pid in (1, 2))
    assert told(*[first, second] * 5, first).steps == 5


def test_the_stack_is_that_of_the_framework_that_made_the_calls():
    imports = [Importing(name, "python") for name in ("torch", "tensorflow")]
    assert told(*imports, Calling((CALL,)), *imports).watched.framework == "torch"
