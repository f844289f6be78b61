"""What the check costs: `python -m benchmarks.check [gpu] [FRAMEWORK]`.

Each reported model trains for two steps, once with the check and once without.
"""

from benchmarks.common import FRAMEWORKS, TIER, measured, project

SIZES = {"embedding-5521": {"batch_size": 32, "units": 64}} if TIER == "cpu" else {}

for framework in FRAMEWORKS:
    for model in ["stacked", "rmsprop-120", "lstm-256", "imdb", "embedding-5521"]:
        case = {"model": model, "framework": framework, "steps": 2, "validation_steps": 0}
        figures = []
        for check in (False, True):
            with project() as folder:
                folder.matrix(case | {"check": check} | SIZES.get(model, {}))
                run = ["run", "-m", TIER, "--matrix=m.toml", "--isolation=spawn"]
                figures += measured(folder, *run)
        seconds, megabytes, checked, peak = figures
        added = f"{checked - seconds:.1f} s ({checked / seconds:.2f}x)"
        print(
            f"{framework}, {model}: adds {added}; peak memory {peak / megabytes:.2f}x", flush=True
        )
