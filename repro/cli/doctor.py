"""`repro doctor`"""

import typer

from repro.cli.common import Json, Pythons, print_json


def doctor(python: Pythons = None, as_json: Json = False) -> None:
    """Check the driver and each framework's install. Exits 1 on a fault."""
    from repro.diagnosis.doctor import describe, examine, examine_machine, require_installed
    from repro.diagnosis.environment import interpreter_for, survey
    from repro.gpu.devices import machine
    from repro.runner.settings import parse_pythons
    from repro.vocabulary import FRAMEWORKS
    from repro.wording import labelled

    pythons = parse_pythons(python or [])
    environments = [survey(name, interpreter_for(name, pythons), deep=True) for name in FRAMEWORKS]
    require_installed(each for each in environments if each.framework in pythons)
    findings = list(examine_machine(machine()))
    findings += [finding for each in environments for finding in examine(each, machine())]
    faults = any(finding.severity == "fault" for finding in findings)
    facts = {each.framework: describe(each) for each in environments}
    if as_json:
        print_json({"findings": findings, "machine": machine(), "environments": facts})
    else:
        gpus = ", ".join(gpu.name or "?" for gpu in machine().gpus)
        print(f"GPU: {gpus}, driver {machine().driver}" if gpus else machine().why_no_gpu)
        for name, rows in facts.items():
            print(f"\n{name}\n{labelled(rows.items())}")
        print("", *findings, sep="\n")
        if not any(each.installed for each in environments):
            print("No framework is installed, so none was checked. Try --python FRAMEWORK=PATH.")
        elif not faults:
            print("No fault found.")
    raise typer.Exit(int(faults))
