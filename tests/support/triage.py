"""Triage over the stand-in."""

from pathlib import Path

CASE = {"model": "lstm-256", "framework": "torch", "batch_size": 4, "units": 1, "seq_length": 1}


def triage(card, *options):
    result = card.json("triage", "--run=results", *options, *card.python_options)
    stops = {each["change"] for each in result["experiments"] if each["verdict"] == "stops"}
    return stops, result["conclusion"]["blame"], result


def failing(card, **env):
    card.env |= env
    Path(card.env["STANDIN_CARDS"], "count").write_text("2")
    card.matrix(CASE | {"steps": 2, "check": False})
    card.run(tier="gpu", code=1)
