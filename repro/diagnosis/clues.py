"""What a log or a stack shows of where a failure happened."""

import re
from functools import cache
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from repro.common.versions import cudnn_version, release

_NUMBER = rb"(\d+(?:\.\d+)+)"
# In lower case. Each has one group, and the first that matches holds.
PATTERNS: dict[str, list[bytes]] = {
    "release": [rb"(?:tensorflow|torch)(?: version)?[ :=-]+v?([12]\.\d+(?:\.\d+)?)"],
    "keras": [rb"\bkeras(?: version)?[ :=-]+v?([23]\.\d+\.\d+)"],
    "cudnn": [
        rb"loaded runtime cudnn library: (\d[\d.]+\d)",
        rb"but linked against (\d{4,5})",
        rb"found runtime version \((\d+, \d+, \d+)",
        rb"loaded cudnn version (\d{4,5})",
        rb"cudnn \(v(\d{4,5})",
        rb"cudnn version: " + _NUMBER,
    ],
    "cudnn_wanted": [
        rb"(?:source was compiled with:?|pytorch was compiled against) (\d[\d.]+\d)",
        rb"compiled +against \((\d+, \d+, \d+)",
    ],
    # Not nvidia-smi's "CUDA Version", which is only the newest that the driver could run.
    "cuda": [
        rb"runtime api version: " + _NUMBER,
        rb"cuda used to build pytorch: " + _NUMBER,
        rb"opened dynamic library libcu(?:dart|blas)\.so\.(\d+\.\d)",
        rb"opened dynamic library cudart64_(\d\d\d?)\.dll",
        rb"torch\S{0,12}\s?[\d.]+\+cu(\d\d\d?)\b",
        rb"(?:^|\n|, )cuda(?:toolkit)?[ :=]+v?(\d\d?\.\d)",
    ],
    "driver": [
        rb"(?:driver version|kernel reported version is|kernel version):? (\d{3}\.[\d.]*\d)"
    ],
    "card": [
        rb"((?:geforce|tesla|quadro|titan|nvidia [ahlb]\d\d|[rg]tx [a\d])[\w -]{1,24})",
        rb"\bgpu: ([a-z]\d{1,4}\w?|\d{4}(?: ?ti)?)\b",
    ],
    "capability": [
        rb"compute ?capability:? (\d+\.\d)",
        rb"with cuda capability sm_(\d+)",
        rb"is of cuda capability (\d+\.\d)",
        rb"major: (\d+ minor: \d)",
    ],
    "library": [
        rb"(?:could not (?:load|locate|dlopen)|unable to load any of|party dynamic|error: library"
        rb"|depends on)(?: dynamic)?(?: library)? \W?(?:\S*/)?"
        rb"((?:lib)?(?:cu|zlib)\w+\.(?:so[.\d]*\d|dll))",
        rb"(libcu\w+\.so[.\d]*\d): cannot open",
    ],
    "windows": [rb"(\.dll|[a-z]:\\\w|0xc0000|-107374\d{4}|\.exe\b|winerror)"],
    # Those that sit on another come first.
    "framework": [
        rb"(ctranslate2|faster_whisper|is not found or cannot be loaded)",
        rb"(onnxruntime)",
        rb"(paddle)",
        rb"(jax)(?:lib|[/\\._]| was built)",
        rb"(torch|aten::|cudnn error: cudnn_status|runtimeerror: (?:cud|rnn|expected|inp))",
        rb"(tensorflow|keras|cudnnrnn(?:v3|backprop|\b)|(?:then|do)rnn|rnn masks?)",
    ],
}
_FRAMEWORKS = ["ctranslate2", "onnxruntime", "paddle", "jax", "torch", "tensorflow"]
_CARD = re.compile(
    r"(geforce |tesla |quadro |nvidia )?((?:[rg]tx|titan) \w+|[a-z]+\d+\w*|\d\w+)( ti| super)?"
)


class Clues(msgspec.Struct, frozen=True, kw_only=True):
    framework: str | None = None
    release: str | None = None
    keras: str | None = None
    cudnn: str | None = None
    cudnn_wanted: str | None = None
    cuda: str | None = None
    driver: str | None = None
    card: str | None = None
    capability: str | None = None
    library: str | None = None  # that could not be loaded
    windows: bool = False
    cuda_needed: str | None = None  # by the card, if the build's is older

    def over(self, other: "Clues") -> "Clues":
        """These, and the other's where these are silent."""
        pairs = zip(self.__struct_fields__, msgspec.structs.astuple(self), strict=True)
        return msgspec.structs.replace(other, **{name: value for name, value in pairs if value})


def read_clues(matched: dict[bytes, bytes]) -> Clues:
    """From the group of each of PATTERNS that matched."""
    found: dict[str, object] = {}
    for name, patterns in PATTERNS.items():
        for number, pattern in reversed(list(enumerate(patterns))):
            if pattern in matched:
                text = matched[pattern].decode(errors="replace")
                found[name] = _FRAMEWORKS[number] if name == "framework" else _tidied(name, text)
    return msgspec.convert(found, Clues)


def _tidied(name: str, text: str) -> str | bool | None:
    if name == "windows":
        return True
    if name == "library":
        return text.replace("cublaslt", "cublasLt")
    if name == "card":
        card = _CARD.match(text)
        return card[0].upper() if card else None
    if name in ("capability", "cuda"):
        return f"{text[:-1]}.{text[-1]}" if text.isdecimal() else text.replace(" minor: ", ".")
    return cudnn_version(int(text)) if text.isdecimal() else text.replace(", ", ".")


class _Cards(msgspec.Struct):
    capabilities: dict[str, str]
    first_cuda: dict[str, str]
    newest_cuda: dict[str, dict[str, str]]


@cache
def _cards() -> _Cards:
    return msgspec.toml.decode(Path(__file__).with_name("cards.toml").read_bytes(), type=_Cards)


def capability_of(card: str | None) -> str | None:
    names = _cards().capabilities.items()
    return next((number for name, number in names if re.search(name, card or "")), None)


def cuda_needed(clues: Clues) -> str | None:
    """The CUDA that the card needs, if the build's is older."""
    firsts = _cards().first_cuda.items()
    needed = [cuda for first, cuda in firsts if release(clues.capability) >= release(first)]
    newest = _cards().newest_cuda.get(clues.framework or "", {}).items()
    at_most = (cuda for releases, cuda in newest if str(clues.release) in SpecifierSet(releases))
    built = clues.cuda or (clues.release and next(at_most, None))
    return needed[-1] if built and needed and release(built) < release(needed[-1]) else None
