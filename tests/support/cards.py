"""Commands and events that change a stand-in card, and a torch that only describes itself."""


def event(provider, number, level, *data):
    return (
        "<Event xmlns='http://schemas.microsoft.com/win/2004/08/events/event'><System>"
        f"<Provider Name='{provider}'/><EventID Qualifiers='49322'>{number}</EventID>"
        f"<Level>{level}</Level><TimeCreated SystemTime='WHEN'/><Channel>System</Channel></System>"
        f"<EventData>{''.join(f'<Data>{each}</Data>' for each in data)}<Binary>00</Binary>"
        "</EventData></Event>\n"
    )


RESET = event("Display", 4101, 3, "nvlddmkm", "")

GRAPHICS_EXCEPTION = event("nvlddmkm", 13, 2, "Video8", "Graphics Exception: MISSING_INLINE_DATA")

WHICH = "import os, time; gpu = os.environ['CUDA_VISIBLE_DEVICES'][-1];"


def sets(name, value, rest=""):
    """A command that changes its own GPU's state."""
    return f"{WHICH} open('gpus/{name}' + gpu, 'w').write('{value}'); {rest}"


def logs_xid(bus, number, pid):
    line = f"NVRM: Xid (PCI:0000:{bus}:00): {number}, pid={pid}, name=python, Ch 00000030"
    return f"print({line!r}, file=open('gpus/kernel.log', 'a'))"


def run(project, *arguments, code=0):
    return project.run("--kernel-log=gpus/kernel.log", *arguments, code=code, tier="gpu")


TORCH = """
from types import SimpleNamespace as Namespace
version = Namespace(cuda="{cuda}.0")
_C = Namespace(_cuda_getArchFlags=lambda: {architectures!r})
backends = Namespace(cudnn=Namespace(version=lambda: 91002))
"""
