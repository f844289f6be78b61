"""What a triage's experiments show, and no more."""

from collections.abc import Sequence

from repro.search.triage.changes import changes
from repro.stacks.overlay import is_cudnn
from repro.store.state import Conclusion, Experiment, Triage, Workaround
from repro.worker.frameworks import TRAITS

_SIZES = ("batch_size", "seq_length", "units")


def conclude(triage: Triage, on_gpu: bool, same_cudnn: bool, same_model: bool) -> Conclusion:
    """`same_cudnn` is of the two frameworks, and `same_model` of the two cards."""
    if not (triage.reproduced or triage.finished):
        return Conclusion("unknown", "it stopped before the failure was confirmed")
    if not triage.reproduced:
        return Conclusion("unknown", "the unchanged case did not fail in this way again")
    # What a program itself did outweighs what its rebuilt call did.
    ordered = sorted(triage.experiments, key=lambda e: (e.on == "program", e.verdict == "stops"))
    verdicts = {each.change: each.verdict for each in ordered}
    stops, persists = ({k for k, v in verdicts.items() if v == w} for w in ("stops", "persists"))
    if triage.chased.cause == "out-of-memory":  # another card or path may simply leave more room
        if stops.intersection(_SIZES):
            return Conclusion("program", "it needs more memory than it has; a smaller one passes")
        return Conclusion("unknown", "memory ran out, and no smaller size was shown to help")
    if "card" in stops and same_model:
        return Conclusion("card", "it stops on another card of the same model")
    if "gpus" in stops:
        return Conclusion("unknown", "it passes on one GPU, so suspect the multi-GPU code")
    if "isolation" in stops:
        return Conclusion("framework", "it fails only when forked after the framework's import")
    # In a fixed order, since another framework release brings another cuDNN too.
    stopping = [e.value for e in triage.experiments if (e.change, e.verdict) == ("with", "stops")]
    releases = sorted(stopping, key=lambda pin: (not is_cudnn(pin), pin))
    if releases and is_cudnn(releases[0]):
        return Conclusion("cudnn", f"it stops with {releases[0]}, all else being the same")
    if releases and releases[0].startswith("keras=="):
        return Conclusion("framework", f"it stops with {releases[0]}, all else being the same")
    if releases and (not on_gpu or {"cudnn", "tier"} & persists):
        return Conclusion("framework", f"it fails without cuDNN, and stops with {releases[0]}")
    if releases:
        return Conclusion("unknown", f"the framework or its libraries: it stops with {releases[0]}")
    if not on_gpu or "tier" in persists:
        return _without_a_gpu(triage, stops, persists)
    if "card" in stops and "cudnn" not in stops:
        seen = "it stops on a card of another model, which runs other code"
        return Conclusion("unknown", f"this card, or the stack on cards of its model: {seen}")
    if "framework" in stops:
        if "cudnn" in persists:
            return Conclusion("framework", "it fails without cuDNN too, but not in the other one")
        if same_cudnn:
            return Conclusion("framework", "the other one passes with the same cuDNN and card")
        return Conclusion(
            "unknown", "the framework or its cuDNN: the other framework passes, with another cuDNN"
        )
    if "cudnn" in stops:
        if "framework" in persists:
            return Conclusion("cudnn", "it fails in both frameworks, and stops without cuDNN")
        return Conclusion(
            "cudnn", "it stops without cuDNN, though how this framework calls it is not ruled out"
        )
    if {"cudnn", "framework"} <= persists and "tier" in stops:
        seen = "it fails in both frameworks and without cuDNN, but not on the CPU"
        if "card" in persists:
            return Conclusion("driver", f"{seen}; and it fails on two cards")
        return Conclusion("unknown", f"the driver or this card: {seen}; a second card would tell")
    return Conclusion("unknown", "no experiment tells the parts of the stack apart")


def _without_a_gpu(triage: Triage, stops: set[str], persists: set[str]) -> Conclusion:
    seen = "it fails on the CPU"
    if "framework" in stops:
        return Conclusion("framework", f"{seen}, but not in the other framework")
    if "framework" in persists:
        return Conclusion(
            "program", f"{seen} in both frameworks, which leaves the model or its env"
        )
    rebuilt = [each for each in triage.unchanged if each.on == "rebuilt"]
    if any(each.on == "captured" and each.failures for each in triage.unchanged):
        seen += ", in one recurrent call on the captured values, and not on synthetic ones"
        return Conclusion("framework", seen)
    if rebuilt and rebuilt[0].failures:
        return Conclusion("framework", f"{seen} in one plain recurrent call, without the program")
    if triage.finished and rebuilt and rebuilt[0].passes == rebuilt[0].attempts:
        return Conclusion(
            "unknown",
            f"the program's code or data, or the framework's other parts: {seen}, "
            "and its last recurrent call alone does not",
        )
    return Conclusion(
        "unknown", f"the program or the framework: {seen}, so it is not the GPU stack"
    )


def cheapest(experiments: Sequence[Experiment], framework: str | None) -> Workaround | None:
    """The least drawback, then the fastest."""

    def price(each: Experiment) -> tuple[int, bool, float]:
        speed = each.slowdown or each.step_seconds or 0
        return changes()[each.change].drawback, each.on == "rebuilt", speed

    if not (best := min((e for e in experiments if e.verdict == "stops"), key=price, default=None)):
        return None
    change = changes()[best.change]
    lines = TRAITS[framework].lines.get(change.key, change.lines) if framework else change.lines
    if best.on in ("program", "captured") and change.env and not change.hook:
        lines = [f"export {name}={value}" for name, value in change.env.items()]
    if best.slowdown:
        cost = f"{best.slowdown:.2f} times the unchanged time, for the same data"
    elif best.step_seconds:
        cost = (
            f"{best.step_seconds * 1000:,.1f} ms per step; unchanged, it fails too soon to be timed"
        )
    else:
        cost = "not measured, since too few steps ran to compare"
    if best.on == "program" and best.slowdown:
        cost += ", with its start-up"
    if best.on in ("rebuilt", "captured"):
        cost += f" (on the {best.on} call, not on the program)"
    lines = [line.replace("{value}", str(best.value)) for line in lines]
    return Workaround(change=best.change, value=best.value, lines=lines, cost=cost)
