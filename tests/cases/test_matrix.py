import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.cases.matrix import load_matrix, shipped_models
from repro.cases.memory import estimate
from repro.cases.validation import convert
from repro.common.errors import InputError
from repro.common.wording import GIB
from repro.outcomes.vocabulary import DEFAULT_FRAMEWORKS, Signature
from repro.worker.job import Model
from tests.support.models import MODELS

EXAMPLE = """
[[cases]]
model = "rmsprop-120"
framework = ["tensorflow", "torch"]
batch_size = [16, 256]
cell = "gru"
steps = 200
cpu = { steps = 3 }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, tier="gpu"):
        path = tmp_path / "m.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_matrix(str(path), [tier])

    return load


def one(load, keys, tier="gpu", framework="torch", model="stacked"):
    (case,) = load(f'[[cases]]\nmodel = "{model}"\nframework = "{framework}"\n{keys}', tier)
    return case


def test_lists_are_axes_and_ids_show_the_cpu_cuts(load):
    assert len(load(EXAMPLE)) == 4
    assert load(EXAMPLE)[0].id == "rmsprop-120-tensorflow-gru-b16-u32-t120-s200-gpu"
    assert load(EXAMPLE, "cpu")[3].id == "rmsprop-120-torch-gru-b256-u32-t120-s3-cpu"


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + EXAMPLE.encode(),
        EXAMPLE.replace("\n", "\r\n\r\n"),
        EXAMPLE.upper(),
        'title = "Mine"\n' + EXAMPLE,
    ],
    ids=["bom", "crlf", "upper-case", "title"],
)
def test_files_as_people_save_them(load, saved):
    assert load(saved) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            EXAMPLE.replace("batch_size", "batchsize"),
            "unknown key 'batchsize'; did you mean 'batch_size'",
        ),
        (EXAMPLE.replace("model", "modle"), "unknown key 'modle'; did you mean 'model'"),
        (EXAMPLE.replace("[[cases]]", "[[case]]"), "unknown key 'case'; did you mean 'cases'"),
        (EXAMPLE.replace("{ steps", "{ step"), "unknown key 'step'; did you mean 'steps'"),
        (
            EXAMPLE.replace('"torch"', '"pytorch"'),
            "framework: unknown value 'pytorch'; did you mean 'torch'",
        ),
        (EXAMPLE.replace("rmsprop-120", "imbd"), "unknown model 'imbd'; did you mean 'imdb'"),
        (EXAMPLE.replace("200", '"200"'), "steps: expected `int`, got `str`"),
        (EXAMPLE.replace("200", "true"), "steps: expected `int`, got `bool`"),
        (EXAMPLE.replace("[16, 256]", "0"), "batch_size: expected `int` >= 1"),
        (EXAMPLE.replace("[16, 256]", "[]"), "batch_size: an empty list"),
        (EXAMPLE.replace("[16, 256]", "[16, 16]"), "duplicate id"),
        (EXAMPLE * 2, "duplicate id"),
        (EXAMPLE + "timeout = nan", "timeout: expected"),
        (EXAMPLE + "logits = true", "logits: the model's loss is mse"),
        (EXAMPLE + "embedding_size = 8", "has no embedding"),
        (EXAMPLE + 'expect = "oom"', "cases[0]: expect: unknown value 'oom'"),
        (EXAMPLE + 'expect = { ending = "SIGABORT" }', "did you mean 'SIGABRT'"),
        (EXAMPLE + 'expect = { ending = "exit3" }', "no attempt ends in 'exit3'"),
        (EXAMPLE + "stateful = true", "unknown key 'stateful'; choose from activation, "),
        ("version = 2\n" + EXAMPLE, "needs a newer cudnn-rnn-repro"),
        (EXAMPLE + 'env = { CUDA_VISIBLE_DEVICES = "1" }', "the lease sets"),
        (
            EXAMPLE + f"seed = {list(range(500))}\nunits = {list(range(1, 500))}",
            "the limit is 100,000",
        ),
        (EXAMPLE + "steps = = 3", "not valid TOML"),
        (EXAMPLE.encode("utf-16"), "UTF-16"),
        ("", "missing key `cases`"),
        ('[[cases]]\nname = "x"\ncommand = "python x.py"', "command: expected a list"),
        ('[[cases]]\ncommand = ["x"]', "missing key `name`"),
        ('[[cases]]\nname = "x"\ncommand = ["x"]\nsteps = 5', "without a progress pattern"),
        ('[[cases]]\nname = "x"\ncommand = ["x"]\nprogress = "step"', "needs a group"),
        ('[[cases]]\nname = "x"\ncommand = ["x"]\nunits = 3', "unknown key 'units'"),
        (
            EXAMPLE + '[models.m]\nseq_length = 2\nlayers = [{type = "ltsm"}, {type = "dense"}]',
            "models.m.layers[0].type: unknown value 'ltsm'; did you mean 'lstm'",
        ),
        *(
            (EXAMPLE + f"[models.m]\nfeatures = 1\n{keys}\nlayers = [{{{layer}}}]", message)
            for keys, layer, message in [
                ("seqlength = 2", 'type = "gru", units = 1', "did you mean 'seq_length'"),
                ("seq_length = 2", 'type = "gru", unit = 1', "layers[0]: unknown key 'unit'; did"),
                ("seq_length = 2", 'type = "gru", units = 1, rate = 0.1', "unknown key 'rate'"),
                ("seq_length = 2", 'type = "dropout"', "layers[0]: missing key `rate`"),
                ("seq_length = 2", 'type = "gru", units = 0', "units must be 1 or more"),
                ("seq_length = 2", 'type = "gru", units = 1, dropout = nan', "dropout must be 0"),
                ("seq_length = 0", 'type = "gru", units = 1', "seq_length must be 1 or more"),
                ("seq_length = 2", 'type = "gru", units = 1, activation = "softmax"', "tanh, relu"),
                ("seq_length = 2", 'type = ["gru"]', "layers[0].type: expected `str`"),
            ]
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_names_the_file_and_the_key(load, text, message):
    with pytest.raises(InputError, match=r"m\.toml: ") as error:
        load(text)
    assert message in str(error.value)


VALUES = st.recursive(
    st.sampled_from(["1", "-1", "0.5", "true", '"torch"', '"x"', "2026-01-01", "inf"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | inner.map("{{ cause = {} }}".format)
    ),
    max_leaves=3,
)
KEYS = ["units", "depth", "env", "expect", "cpu", "name", "command", "framework", "mask", "seed"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_any_values_give_cases_or_a_message(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text('[[cases]]\nmodel = "imdb"\n' + "\n".join(map(" = ".join, values.items())))
    try:
        result = load_matrix(str(path), ["gpu"])[0].id
    except InputError as error:
        result = str(error)
    assert result.endswith("-gpu") or result.startswith(str(path))


@pytest.mark.parametrize(
    ("framework", "tier", "keys"),
    [
        ("torch", "gpu", "memory_growth = true"),
        ("torch", "gpu", 'activation = "relu"'),
        ("torch", "gpu", 'mask = "empty-row"'),
        ("tensorflow", "gpu", 'cell = "rnn"\ncudnn = true'),
        ("tensorflow", "gpu", "memory_growth = true\nmemory_fraction = 0.5"),
        ("torch", "cpu", "memory_limit_gib = 2"),
        ("torch", "cpu", 'precision = "tf32"'),
    ],
)
def test_an_axis_that_is_lacking_is_never_ignored(load, framework, tier, keys):
    assert one(load, keys, tier, framework).unsupported
    assert not one(load, "", tier, framework).unsupported


@pytest.mark.parametrize(("depth", "units"), [(2, [64, 32]), (6, [64] * 5 + [32])])
def test_depth_keeps_each_layer_with_its_dropout(load, depth, units):
    model = one(load, f"depth = {depth}").job.model
    assert [layer.units for layer in model.recurrent] == units
    assert len(model.layers) == 2 * depth + 1


def test_a_cause_alone_does_not_excuse_a_crash(load):
    expect = one(load, 'expect = "out-of-memory"').expect
    assert expect.matches(Signature("error", "out-of-memory", "exit 1", "training"))
    assert not expect.matches(Signature("crashed", "out-of-memory", "SIGSEGV", "training"))
    assert not expect.matches(Signature("error", "unknown", "exit 1", "training"))


@pytest.mark.parametrize(
    ("typed", "ending"),
    [
        ("sigsegv", "SIGSEGV"),
        ("Exit  3", "exit 3"),
        ("0xc0000005", "0xC0000005 STATUS_ACCESS_VIOLATION"),
    ],
)
def test_an_ending_as_people_type_it(load, typed, ending):
    assert one(load, f'expect = {{ ending = "{typed}" }}').expect.ending == ending


def test_imdb_changes_length_at_every_step_and_meets_the_reported_ones_first():
    lengths = shipped_models()["imdb"].lengths
    assert lengths[:3] == (1615, 1850, 2537)
    assert len(set(lengths)) == len(lengths)


def test_reported_holds_every_reported_shape_and_a_batch_for_each_card():
    cases = load_matrix("reported", ["gpu"])
    exact = {(c.name, c.framework) for c in cases if c.reported and c.job.cudnn}
    assert exact == {
        (name, framework) for name in shipped_models() for framework in DEFAULT_FRAMEWORKS
    }
    assert not any(case.unsupported for case in cases)
    assert max(case.steps for case in cases if case.name == "imdb") == 3 * 391
    long = [c.job.model for c in cases if c.job.model.recurrent[0].units == 512]
    needs = {estimate(model, "torch").total / GIB for model in long}
    for smaller, card in [(0, 4), (4, 8), (8, 16)]:
        assert any(smaller < need < card for need in needs)


@pytest.mark.parametrize("name", ["smoke", "reported", "nightly"])
def test_the_cpu_tier_keeps_length_5521(name):
    cases = [case for case in load_matrix(name, ["cpu"]) if case.name == "embedding-5521"]
    assert {case.job.model.seq_length for case in cases} == {5521}


def test_long_matrices_go_far_enough():
    assert max(c.steps for c in load_matrix("nightly", ["gpu"]) if c.name == "stacked") > 27_255
    assert {case.steps for case in load_matrix("soak", ["gpu"])} == {81_000}


def test_every_field_case_has_a_source():
    models = {case.name: case.job.model for case in load_matrix("field", ["gpu"])}
    assert len(models) == 13
    assert all(model.source.startswith("https://") for model in models.values())


def test_the_estimate_has_the_reserve_space_that_cudnn_asks_for():
    needed = estimate(shipped_models()["embedding-5521"], "tensorflow")
    assert needed.reserve / GIB == pytest.approx(13.5, abs=0.05)
    assert needed.workspace / GIB == pytest.approx(7.0, abs=0.05)


def test_the_estimate_follows_what_a_model_does():
    def needs(name, framework="torch", **changes):
        return estimate(convert(MODELS[name] | changes, Model), framework)

    imdb = shipped_models()["imdb"]
    assert estimate(imdb, "torch", inference=True).reserve == 0
    assert (
        estimate(imdb, "tensorflow", inference=True).reserve == estimate(imdb, "tensorflow").reserve
    )
    assert needs("tagger").activations > needs("tagger", loss_at_every_step=False).activations
    assert needs("headless").optimizer == needs("headless").weights
    # As torch counts them, less its second biases.
    assert needs("projected").weights == 4 * (64 * (4 + 5 + 1) + 64 * (5 + 5 + 1) + 2 * 80 + 18)
