import json
import os
import stat
import warnings

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import opspec

pytestmark = pytest.mark.filterwarnings("error:every weight is saved")
WIDE = "x[B, 1024] -> out\nlinear(1023)\nbatch_norm()"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my modèle.safetensors"


def reloaded(model, file, **options):
    opspec.save(model, file)
    return opspec.load(file, **options)


def same_weights(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


def rewrite(file, tensors=None, plan=(), state=(), **metadata):
    with safe_open(file, "pt") as opened:
        old = opened.metadata()
    for name, changes in (("opspec.plan", plan), ("opspec.state", state)):
        old[name] = json.dumps(json.loads(old[name]) | dict(changes))
    tensors = {k: v.clone() for k, v in load_file(file).items()} | (tensors or {})
    save_file({k: v for k, v in tensors.items() if v is not None}, file, old | metadata)


class LoRA(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.down, self.up = base, nn.Linear(8, 1), nn.Linear(1, 8)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def test_ties_and_frozen_flags_are_those_of_the_model(language_model, ids, file):
    language_model["block0.norm1"].requires_grad_(False)
    language_model["positions"].requires_grad_(True)
    language_model["block1.mlp.up"].weight = language_model["block0.mlp.up"].weight
    model = reloaded(language_model, file)
    assert torch.equal(model(ids), language_model(ids))
    assert model["head"].weight is model["tokens"].weight
    flags = [{k: p.requires_grad for k, p in m.named_parameters()} for m in (model, language_model)]
    assert flags[0] == flags[1]
    assert "head.weight" not in load_file(file)
    model(ids).sum().backward()
    torch.optim.AdamW(model.parameters()).step()


def test_an_untied_weight_stays_untied(language_model, file):
    language_model["head"].weight = nn.Parameter(torch.randn(11, 8))
    same_weights(reloaded(language_model, file), language_model)


def test_buffers_and_modes(classifier, images, file):
    classifier(images)
    classifier["norm"].eval()
    model = reloaded(classifier, file)
    same_weights(model, classifier)
    assert [m.training for m in model.modules()] == [m.training for m in classifier.modules()]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_cast_model_comes_back_cast(dtype, classifier, images, file):
    classifier.to(dtype).eval()
    assert_close(reloaded(classifier, file)(images.to(dtype)), classifier(images.to(dtype)))
    classifier["norm"].float()
    same_weights(reloaded(classifier, file), classifier)


def test_views_and_other_layouts(classifier, file):
    classifier.to(memory_format=torch.channels_last)
    flat = torch.randn(6)
    classifier["norm"].weight.data, classifier["norm"].bias.data = flat[:4], flat[2:]
    same_weights(reloaded(classifier, file), classifier)


def test_the_plan_comes_back(file):
    plan = opspec.resolve("x[B, T, 4] -> out\nk = 2\nlinear(k)", constants={"k": 3}).at(T=5)
    assert str(reloaded(plan.build(), file).plan) == str(plan)
    assert reloaded(opspec.network("x[B, 2] -> out\nrelu()"), file)(-torch.ones(1, 2)).sum() == 0


def test_wrappers_are_seen_through(classifier, file):
    same_weights(reloaded(torch.compile(nn.DataParallel(classifier)), file), classifier.cpu())


def test_checkpointed_blocks_are_no_change(language_model, file):
    same_weights(reloaded(language_model.checkpoint_blocks(), file), language_model)


def test_load_draws_no_weights(file):
    opspec.save(opspec.network(WIDE), file)
    state = torch.get_rng_state()
    with torch.profiler.profile() as profile:
        opspec.load(file)
    assert {"aten::copy_"} == {e.name for e in profile.events()} & {"aten::copy_", "aten::uniform_"}
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("text", [WIDE, "x[B, 3] -> out\nlinear(2)"])
def test_a_loaded_model_does_not_depend_on_its_file(text, file):
    original = opspec.network(text)
    model = reloaded(original, file)
    with file.open("r+b") as stream:
        stream.write(bytes(file.stat().st_size))
    same_weights(model, original)
    file.write_bytes(b"")
    same_weights(reloaded(model.share_memory(), file), original)


def test_other_devices(classifier, file):
    assert all(t.is_meta for t in reloaded(classifier, file, device="meta").state_dict().values())


def test_a_layer_replaced_by_its_like_needs_nothing(classifier, file):
    classifier["head"] = nn.Linear(4, 5)
    same_weights(reloaded(classifier, file), classifier)


@pytest.mark.parametrize(
    ("path", "edit"),
    [
        ("head", lambda m: m.set_submodule("head", nn.Linear(8, 3))),
        ("block0.mlp.act", lambda m: m.set_submodule("block0.mlp.act", nn.Tanh())),
        ("block1", lambda m: m.set_submodule("block1", nn.Identity())),
        ("block0.norm1", lambda m: setattr(m["block0.norm1"], "eps", 0.5)),
        ("block0.norm1", lambda m: setattr(m["block0.norm1"], "forward", torch.tanh)),
        ("extra", lambda m: m.add_module("extra", nn.Linear(1, 1))),
        ("the model", lambda m: m.register_buffer("steps", torch.rand(1))),
        ("block0.mlp.up", lambda m: nn.utils.parametrizations.weight_norm(m["block0.mlp.up"])),
        (
            "block1.attn.q_proj",
            lambda m: m.set_submodule("block1.attn.q_proj", LoRA(m["block1.attn.q_proj"])),
        ),
    ],
)
def test_a_changed_model_is_saved_whole_and_never_loaded_wrong(
    path, edit, language_model, ids, file, fails
):
    edit(language_model)
    with pytest.warns(UserWarning, match=f"`{path}`"):
        opspec.save(language_model, file)
    assert f"`{path}`" in fails("E_WEIGHTS", opspec.load, file)
    fails("E_WEIGHTS", opspec.load, file, edit=lambda model: None)
    model = opspec.load(file, edit=edit)
    same_weights(model, language_model)
    assert torch.equal(model(ids), language_model(ids))


def test_what_cannot_be_saved(classifier, file, fails):
    fails("E_ARGUMENT", opspec.save, nn.Linear(1, 1), file)
    fails("E_ARGUMENT", opspec.save, classifier[:2], file)
    assert "plan.build()" in fails("E_ARGUMENT", opspec.save, classifier.plan, file)
    fails("E_ARGUMENT", opspec.save, classifier, None)
    assert "folder" in fails("E_ARGUMENT", opspec.save, classifier, file.parent)
    assert "No such file" in fails("E_ARGUMENT", opspec.save, classifier, file / "inside")
    assert "meta" in fails("E_WEIGHTS", opspec.save, classifier.to("meta"), file)
    assert list(file.parent.iterdir()) == []


def test_permissions_follow_the_umask_or_the_old_file(classifier, file):
    previous = os.umask(0o027)
    try:
        opspec.save(classifier, file)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    file.chmod(0o600)
    opspec.save(classifier, file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, fresh_python):
    (tmp_path / "model").write_text("old")
    done = fresh_python(f"""
import resource, signal
model = opspec.network({WIDE!r})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    opspec.save(model, "model")
except opspec.Error as problem:
    print(problem, flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # now a write past the limit kills the process
opspec.save(model, "model")
""")
    assert "cannot write model" in done.stdout and done.returncode < 0, done.stderr
    assert (tmp_path / "model").read_text() == "old"


def test_files_that_are_not_saved_models(classifier, file, fails):
    assert "No such file" in fails("E_WEIGHTS", opspec.load, file)
    assert "directory" in fails("E_WEIGHTS", opspec.load, file.parent)
    torch.save(classifier.state_dict(), file)
    assert "torch.save" in fails("E_WEIGHTS", opspec.load, file)
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in fails("E_WEIGHTS", opspec.load, file)
    file.write_text("x[B, 3] -> out\nrelu()\n")
    assert "not a safetensors file" in fails("E_WEIGHTS", opspec.load, file)
    save_file(classifier.state_dict(), file)
    assert "load_weights" in fails("E_WEIGHTS", opspec.load, file)


@pytest.mark.parametrize("length", [0, 5, 8, 100, -1])
def test_a_truncated_file(length, classifier, file, fails):
    opspec.save(classifier, file)
    file.write_bytes(file.read_bytes()[:length])
    assert "truncated" in fails("E_WEIGHTS", opspec.load, file)


HUGE = 'x[B, 3, H, W] -> out[B, 5]\nconv(2000000000, 3, name="stem")\nglobal_avg_pool()\nlinear()'


@pytest.mark.parametrize(
    ("code", "words", "changes"),
    [
        ("E_WEIGHTS", "upgrade", {"opspec.format": "3"}),
        ("E_WEIGHTS", "damaged", {"opspec.state": "[" * 100_000}),
        ("E_WEIGHTS", "damaged", {"state": {"ties": {"head.bias": "nothing"}}}),
        ("E_WEIGHTS", "damaged", {"state": {"compute": {"": "load"}}}),
        ("E_WEIGHTS", "missing: `head.bias`", {"tensors": {"head.bias": None}}),
        ("E_WEIGHTS", "is int64", {"tensors": {"head.bias": torch.arange(5)}}),
        ("E_WEIGHTS", "2000000000", {"plan": {"network": HUGE}}),
        ("E_LIMIT", "", {"plan": {"network": "for i in range(10 ** 12):\n    relu()"}}),
        ("E_LIMIT", "", {"plan": {"network": "linear(9 ** 9 ** 9)"}}),
        ("E_LIMIT", "", {"plan": {"network": "linear(" + "(" * 5000 + "1" + ")" * 5001}}),
        ("E_SYNTAX", "", {"plan": {"network": "__import__('pathlib').Path('ran').touch()"}}),
        ("E_SYNTAX", "`specs`", {"plan": {"specs": ["ops"]}}),
    ],
)
def test_a_doctored_file(code, words, changes, classifier, file, fails, monkeypatch):
    monkeypatch.chdir(file.parent)
    opspec.save(classifier, file)
    rewrite(file, **changes)
    assert words in fails(code, opspec.load, file)
    assert list(file.parent.iterdir()) == [file]


def test_a_users_op(gain_registry, registry_of, file, fails):
    original = opspec.network("x[B, 3] -> out\ngain()", registry=gain_registry).double()
    x = torch.randn(2, 3).double()
    assert torch.equal(reloaded(original, file, registry=gain_registry)(x), original(x))
    assert b"my ops" not in file.read_bytes()
    assert "gain@1" in fails("E_NAME", opspec.load, file)
    newer = registry_of(gain=gain_registry.path("gain").read_text().replace("n = 1", "n = 2"))
    assert "gain@2" in fails("E_SPEC", opspec.load, file, registry=newer)


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.sampled_from(b'019"{}[],.:-ae \\\xff')),
        min_size=1,
        max_size=2,
    )
)
def test_a_mutated_header_gives_a_model_or_an_error(edits, classifier, file):
    opspec.save(classifier, file)
    data = bytearray(file.read_bytes())
    header = 8 + int.from_bytes(data[:8], "little")
    for place, byte in edits:
        data[int(place * header)] = byte
    file.write_bytes(data)
    try:
        assert opspec.load(file).plan.parameters == classifier.plan.parameters
    except opspec.Error as problem:
        assert len(str(problem)) < 5000


def putting(layer, place="act"):
    return lambda model: model.__setitem__(place, layer)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (nn.LeakyReLU(), nn.Tanh(), "was LeakyReLU, and is now Tanh"),
        (nn.LeakyReLU(0.1), nn.LeakyReLU(0.3), "negative_slope of `act` was 0.1"),
        (nn.Sequential(nn.Tanh()), nn.Sequential(nn.GELU()), "`act.0` was Tanh"),
        (nn.Sequential(nn.Tanh()), nn.Sequential(nn.Tanh(), nn.GELU()), "`act.1` was not there"),
        (nn.Sequential(nn.Tanh(), nn.GELU()), nn.Sequential(nn.Tanh()), "is now missing"),
        (nn.ReLU(), nn.Tanh(), "`act` was as its plan has it"),
    ],
)
def test_an_edit_must_make_the_recorded_changes(classifier, tmp_path, fails, before, after, words):
    classifier["act"] = before
    with warnings.catch_warnings(action="ignore"):
        opspec.save(classifier, path := tmp_path / "m.safetensors")
    assert words in fails("E_WEIGHTS", opspec.load, path, edit=putting(after))
    assert opspec.load(path, edit=putting(before))["act"] is before
