"""`repro setup` and `repro doctor`"""

import sys
from typing import Annotated

import typer

from repro.cli.common import Frameworks, Json, Pythons, option, print_json, say
from repro.worker.frameworks import TRAITS


def setup(
    framework: Frameworks = None,
    dry_run: Annotated[bool, option("", "Only say what it would do.", "--dry-run")] = False,
    as_json: Json = False,
) -> None:
    """Install the newest releases that this driver and card can run. Exits 1 if there is none."""
    from repro.common.wording import size
    from repro.gpu.devices import machine
    from repro.stacks.doctor import examine
    from repro.stacks.environment import Environments, parse_frameworks
    from repro.stacks.install import survey
    from repro.stacks.setup import choose, make

    tell, choices, findings = say if as_json else print, [], []
    for name in parse_frameworks(framework or []):
        choices.append(choice := choose(name, machine()))
        download = f", {size(choice.download_bytes)}" if choice.download_bytes else ""
        tell(f"{name} {choice.version or 'is not set up'}{download}")
        tell("  " + choice.reason.replace("; ", "\n  "))
        if choice.version and not dry_run:
            make(choice)
            tell(f"  in {choice.interpreter}")
            # The rules are a forecast, and the wheel itself has the last word.
            findings += examine(survey(Environments({}).named(name), deep=True), machine())
        if sys.platform == "win32" and TRAITS[name].on_windows:
            tell(TRAITS[name].on_windows)
    for finding in findings:
        tell(str(finding))
    if as_json:
        print_json({"environments": choices, "findings": findings})
    elif any(choice.version for choice in choices):
        only = [f"--framework={name}" for name in parse_frameworks(framework)] if framework else []
        print("next: repro", "setup" if dry_run else "run", *only)
    faults = any(finding.severity == "fault" for finding in findings)
    raise typer.Exit(int(faults or not (dry_run or all(choice.version for choice in choices))))


def doctor(framework: Frameworks = None, python: Pythons = None, as_json: Json = False) -> None:
    """Check the driver and each framework's install. Exits 1 on a fault."""
    from repro.common.wording import counted, labelled
    from repro.gpu.devices import machine
    from repro.stacks.doctor import describe, examine, examine_machine
    from repro.stacks.environment import Environments, parse_frameworks, parse_pythons
    from repro.stacks.install import survey

    pythons = parse_pythons(python or [])
    names = parse_frameworks(framework or [*parse_frameworks([]), *pythons])
    installs = {name: survey(Environments(pythons).named(name), deep=True) for name in names}
    for name in names if framework else pythons:
        installs[name].require()
    findings = list(examine_machine(machine()))
    findings += [finding for each in installs.values() for finding in examine(each, machine())]
    faults = any(finding.severity == "fault" for finding in findings)
    facts = {name: describe(install) for name, install in installs.items()}
    if as_json:
        print_json({"findings": findings, "machine": machine(), "environments": facts})
    else:
        gpus = ", ".join(gpu.name or "?" for gpu in machine().gpus)
        print(f"GPU: {gpus}, driver {machine().driver}" if gpus else machine().why_no_gpu)
        for name, rows in facts.items():
            print(f"\n{name}\n{labelled(rows.items())}")
        print("", *findings, sep="\n")
        if not any(each.facts.installed for each in installs.values()):
            print("No framework is installed, so none was checked. Next: repro setup")
        elif not faults:
            warned = f"{counted(len(findings), 'warning')} above; nothing keeps it from running."
            print(warned if findings else "No fault found.", "Next: repro run")
        else:
            print("Next: make the fixes above, or run `repro setup` for a clean install")
    raise typer.Exit(int(faults))
