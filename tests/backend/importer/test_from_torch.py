"""`from_torch` on modules of our own, against the modules themselves."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import opspec

slow = pytest.mark.slow  # each import takes a third of a second, and there are many


class Net(nn.Module):
    """`function(self, *inputs)`, with `members` as attributes."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Norm(nn.Module):
    def __init__(self, width, limit=None):
        super().__init__()
        self.gain, self.small, self.limit = nn.Parameter(torch.ones(width)), 1e-5, limit

    def forward(self, x):
        x = x if self.limit is None else x.clamp(-self.limit, self.limit)
        return self.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.small)


class DropPath(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = 0.3

    def forward(self, x):
        if not self.training:
            return x
        return x / (1 - self.rate) * (1 - self.rate + torch.rand(x.shape[0], 1)).floor()


def ops_of(model):
    return [node.op for node in model.plan.walk() if not node.children]


def refusal(module, *inputs, **options):
    with pytest.raises(opspec.Error) as caught:
        opspec.from_torch(module, *inputs, **options)
    return caught.value


def test_a_stack_of_layers_comes_in_with_its_batch_open():
    module = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 3)).eval()
    model = opspec.from_torch(module, torch.randn(1, 5))
    x = torch.randn(4, 5)
    assert_close(model(x), module(x))
    assert model.plan.output_shapes == {"out": ("B", 3)}
    assert ops_of(model) == ["linear", "relu", "dropout", "linear"]
    assert not model.training


def test_what_does_nothing_leaves_no_call():
    def forward(self, x):
        assert x.shape[1] == 6
        return (x.float().contiguous().view(x.shape)[:, :].to(x.device) * 1 + 0).clone().sin()

    assert ops_of(opspec.from_torch(Net(forward), torch.randn(2, 6))) == ["sin"]


class Careful(nn.Module):
    def forward(self, x):
        assert x.isfinite().all() and not x.abs().max().item() > 100
        if (x > 50).any():
            raise ValueError
        return x.sin()


@slow
def test_a_check_of_values_is_left_out():
    assert ops_of(opspec.from_torch(Careful(), torch.randn(2, 6))) == ["sin"]


def test_the_original_is_left_as_it_was():
    def forward(self, x):
        self.seen.append(x.shape)
        self.last = x
        return self.norm(self.conv(x.relu_()))

    module = Net(forward, conv=nn.Conv1d(2, 3, 1), norm=nn.BatchNorm1d(3), seen=[])
    module.conv.eval()
    x = torch.randn(4, 2, 5)
    before = copy.deepcopy(module.state_dict()), x.clone(), torch.get_rng_state()
    tensors = [*module.parameters(), *module.buffers()]
    model = opspec.from_torch(module, x)
    assert_close((module.state_dict(), x, torch.get_rng_state()), before, rtol=0, atol=0)
    assert all(map(torch.Tensor.is_set_to, tensors, [*module.parameters(), *module.buffers()]))
    assert (module.seen, hasattr(module, "last"), module.conv.training) == ([], False, False)
    assert not {t.data_ptr() for t in tensors} & {t.data_ptr() for t in model.state_dict().values()}


def test_ties_and_frozen_flags_come_along():
    table, head = nn.Embedding(11, 4), nn.Linear(4, 11)
    head.weight = table.weight
    head.bias.requires_grad_(False)
    shared = nn.Linear(4, 4)
    module = nn.Sequential(table, shared, nn.Tanh(), shared, head)
    ids = torch.randint(11, (2, 3))
    model = opspec.from_torch(module, ids)
    for each in (model, module):
        each(ids).square().sum().backward()

    def gradients(each):
        return {(p.shape, p.requires_grad): p.grad for p in each.parameters()}

    assert len([*model.parameters()]) == 4
    assert_close(gradients(model), gradients(module))


@slow
@pytest.mark.parametrize("momentum", [0.3, None])
def test_dropout_and_batch_norm_train_as_they_did(momentum):
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, momentum=momentum), nn.Dropout(0.4))
    module(torch.randn(5, 3))
    model = opspec.from_torch(module.eval(), torch.randn(2, 3))
    x, results = torch.randn(6, 3), []
    for each in (model, module):
        torch.manual_seed(0)
        results.append([each.train()(x), each(2 * x), each.eval()(x), *each.buffers()])
    assert_close(*results)


@slow
def test_a_rate_that_shows_only_in_training_is_kept():
    def attend(self, x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.2 if self.training else 0.0)

    model = opspec.from_torch(Net(attend).eval(), torch.randn(2, 3, 4, 5))
    assert model.plan.nodes[0].args["dropout_p"] == 0.2


@slow
def test_a_norm_that_the_module_keeps_in_eval_mode_stays_so():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = opspec.from_torch(nn.Sequential(Frozen(nn.BatchNorm1d(3))), torch.randn(4, 3))
    x = torch.randn(4, 3) + 5
    assert_close(model.train()(x), x, atol=1e-3, rtol=0)


@slow
def test_a_layer_in_another_mode_than_its_model_stays_so():
    module = nn.Sequential(nn.BatchNorm1d(3).eval(), nn.Dropout(0.5))
    model = opspec.from_torch(module, torch.randn(4, 3))
    assert [layer.training for layer in model] == [False, True]


@slow
def test_training_that_cannot_be_said_is_refused_or_warned_of():
    module = Net(lambda self, x: x + torch.randn_like(x) if self.training else x.sin())
    assert "cannot say some of what Net does in training" in str(refusal(module, torch.randn(2, 3)))
    with pytest.warns(
        UserWarning, match="In training, this network leaves out some of what Net does"
    ):
        model = opspec.from_torch(module.eval(), torch.randn(2, 3))
    assert model.plan.source.startswith("# In training")


@slow
def test_a_layer_that_trains_inside_a_model_in_eval_mode_is_not_passed_over():
    noisy = Net(lambda self, x: x + torch.randn_like(x) if self.training else x.sin())
    module = nn.Sequential(noisy).eval()
    noisy.train()
    assert "does not compute" in str(refusal(module, torch.randn(2, 3)))


@slow
def test_a_buffer_that_barely_moves_in_training_is_still_missed():
    module = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 1), n_power_iterations=50)
    assert "is not updated" in str(refusal(module, torch.randn(2, 4)))


class Merging(nn.Linear):
    """As LoRA's layers do, it adds its update into its weight for eval mode."""

    is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -1 if mode else 1
        self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.is_merged else x.sum(-1, keepdim=True))


@slow
def test_a_module_that_changes_its_weights_with_its_mode_is_never_wrong():
    module, x = Merging(3, 2), torch.randn(2, 3)
    expected = module(x)
    assert "does not compute" in str(refusal(module, x))
    assert_close([opspec.from_torch(module.eval(), x)(x), module(x)], [expected] * 2)


@slow
def test_a_transformer_takes_any_mask_after_a_causal_example():
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 1).eval()
    x, causal = torch.randn(2, 3, 4), nn.Transformer.generate_square_subsequent_mask(3)
    assert_close(opspec.from_torch(module, x, causal)(x, causal.T), module(x, causal.T))


@slow
def test_a_gradient_of_the_modules_own_is_not_lost_in_silence():
    class Rounded(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.round())
        backward = staticmethod(lambda context, slope: slope)

    assert "the gradient of `x`" in str(
        refusal(Net(lambda _, x: Rounded.apply(x)), torch.randn(2, 3))
    )


@slow
def test_no_gradient_passes_where_the_module_stopped_it():
    def forward(self, x):
        with torch.no_grad():
            scale = x.exp()
        return x * scale

    x = torch.randn(2, 3, requires_grad=True)
    opspec.from_torch(Net(forward), x)(x).sum().backward()
    assert_close(x.grad, x.exp())


@slow
def test_a_module_is_taken_for_a_layer_only_if_it_computes_one():
    module = nn.Sequential(Norm(4), DropPath(), Norm(4, limit=1000.0))
    ops = ops_of(opspec.from_torch(module, torch.randn(2, 4)))
    assert ops[:3] == ["rms_norm", "drop_path", "clamp"] and ops.count("rms_norm") == 1


def test_a_choice_by_size_becomes_a_condition():
    module = Net(lambda _, x: x.sin() if x.shape[1] < 20 else x.cos())
    model = opspec.from_torch(module, torch.randn(2, 5), shape="x[B, T]")
    assert model.plan.conditions == ("T <= 19",)
    with pytest.raises(opspec.Error, match="E_RUNTIME"):
        model(torch.randn(2, 20))


@slow
def test_a_choice_that_changes_nothing_is_no_condition():
    module = Net(
        lambda _, x: x.contiguous().sin() if x.shape[0] >= 10**7 or x.shape[1] > 9 else x.sin()
    )
    assert opspec.from_torch(module, torch.randn(2, 5), shape="x[B, T]").plan.conditions == ()


@slow
@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x[:, :50_000_000] + 1,
        lambda _, x: x.squeeze() + 1,
        lambda _, x: x[:, :6] + 1,
        lambda _, x: -x if x.shape[0] * x.shape[1] == 33 else x + 1,
        lambda _, x: x[:, -3:] + 1,
        lambda _, x: x.chunk(2, 1)[1] + 1,
        lambda _, x: x.split(3, 1)[-1] + 1,
        lambda _, x: x.T if x.shape[0] == x.shape[1] else x + 1,
        lambda _, x: F.pad(x, (0, 1)) if x.shape[1] % 3 else x,
    ],
)
def test_at_any_size_it_agrees_or_refuses(function):
    module = Net(function)
    model = opspec.from_torch(module, torch.randn(2, 4), shape="x[B, T]")
    for x in [torch.randn(batch, length) for batch in (1, 2, 3) for length in range(1, 14)]:
        try:
            found = model(x)
        except opspec.Error as caught:
            assert caught.code == "E_RUNTIME" and x.shape != (2, 4)
        else:
            assert_close(found, module(x))


@slow
def test_a_batch_that_the_module_fixes_is_fixed():
    module = Net(lambda _, x: x.reshape(3, 2) + 1)
    assert opspec.from_torch(module, torch.randn(1, 6)).plan.input_shapes == {"x": (1, 6)}


@slow
def test_a_named_size_that_the_module_fixes_is_refused():
    module = Net(lambda _, x: sum(x[:, step] for step in range(x.shape[1])))
    caught = refusal(module, torch.randn(2, 4), shape="x[B, T]")
    assert "holds `T` to one size" in str(caught) and caught.diagnostics[0].span.file == __file__


def changed_in_place(_, x):
    y = x.clone()
    row = y[:, 1]
    y[:, 1:3] *= 2
    y.T[0] = 5
    y[y > 1] = -1
    y.view(-1)[::2] += 1
    y[torch.arange(x.shape[0]), x.argmax(1)] = 7
    return y, row + 1


@slow
@pytest.mark.parametrize(
    "function",
    [
        changed_in_place,
        lambda _, x: (
            x[..., None] * torch.arange(4, dtype=torch.int16) @ torch.eye(4)
            + torch.linspace(0, 1, 4)
        ),
        lambda _, x: x.masked_scatter(x > 0, x.flatten().flip(0)).scatter(
            1, x.argmax(1, True), -torch.inf
        ),
        lambda _, x: torch.cdist(x, x.asinh().hypot(x)),
        lambda _, x: x * x.shape[1] ** -0.5 / x.max().item(),
        lambda _, x: x[:, : torch.tensor(x.shape[1]) - 1] + 1,
        lambda _, x: (x > 0) * 0.5 + (x[:, :1] > 0).long() / (x.argmax(1) + 1)[:, None],
        lambda _, x: x[:, :, None] * x[:, None] > x[:, :, None],
        lambda _, x: torch.where(x > 0, 1.0, -torch.inf).softmax(-1).nan_to_num(),
        lambda _, x: (x[x > 0].sum(), x[:, [-1, 0]], x.max(1).indices, x, x),
        lambda _, x: torch.einsum("ij,ik,il->jkl", x, x, x).logaddexp(x.unfold(1, 2, 1).sum()),
        lambda _, x: F.pad(x, (1, 0, 2, 1)).roll(1, 0).flip(1).cumsum(0),
        lambda _, x: torch.ones(x.shape[1], x.shape[1]).triu(1),
    ],
)
def test_what_torch_does_unasked_is_spelt_out(function):
    module = Net(function)
    model = opspec.from_torch(module, torch.randn(2, 4), shape="x[B, T]")
    x = torch.randn(3, 7)
    assert_close(model(x), module(x))


@slow
def test_every_missing_op_is_listed_with_its_line_and_a_spec_that_works(tmp_path):
    class Special(nn.Module):
        def forward(self, x):
            y = torch.special.bessel_j0(x)
            return torch.polygamma(1, y.abs() + 1)

    first, second = refusal(Special(), torch.randn(2, 3)).diagnostics
    assert "bessel_j0(x)" in first.span.text and second.line == first.line + 1
    for name, found in {"bessel": first, "trigamma": second}.items():
        (tmp_path / f"{name}.toml").write_text(found.helps[0].partition("\n")[2])
    x = torch.randn(2, 3)
    model = opspec.from_torch(Special(), x, registry=opspec.Registry(tmp_path))
    assert ops_of(model) == ["bessel", "abs", "shift", "trigamma"]
    assert_close(model(x), Special()(x))


class Halves(nn.Module):
    """It cannot be exported."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(4))

    def forward(self, x):
        return x[:, ::2] * self.gain if x.isfinite().all() else None


HALVES = """
version = 1
category = "mine"
summary = "Scale every other token."
shape = "x[B, T, D] -> out[B, (T + 1) // 2, D]"
weights.gain = "[D]"
torch.parameters.gain = "torch.ones(D)"
torch.forward = "x[:, ::2] * gain"
stands_for.modules.Halves = "op(x, weights={'gain': module.gain})"
"""


def test_a_users_spec_stands_for_a_class(tmp_path):
    module, x = nn.Sequential(Halves(), nn.Flatten()), torch.randn(2, 5, 4)
    caught = refusal(module, x)
    assert "by a tensor's values" in str(caught) and "isfinite" in caught.diagnostics[0].span.text
    (tmp_path / "halves.toml").write_text(HALVES)
    model = opspec.from_torch(module, x, shape="x[B, T, 4]", registry=opspec.Registry(tmp_path))
    x = torch.randn(3, 8, 4)
    assert_close(model(x), module(x))


@slow
def test_a_wrong_rule_is_caught(tmp_path):
    (tmp_path / "halves.toml").write_text(HALVES.replace("* gain", "* gain * 1.01"))
    caught = refusal(Halves(), torch.randn(2, 5, 4), registry=opspec.Registry(tmp_path))
    assert "does not compute what the module does" in str(caught)


@slow
def test_state_is_refused():
    def counting(self, x):
        self.calls += 1
        return x * self.calls

    x = torch.randn(2, 3)
    assert "changes `calls`" in str(refusal(Net(counting, calls=nn.Buffer(torch.zeros(()))), x))
    assert "depend on `calls`" in str(refusal(Net(counting, calls=0), x))


@slow
def test_an_optional_mask_may_be_left_out():
    module = Net(lambda _, x, mask: x.sum(1) if mask is None else (x * mask).sum(1))
    x, mask = torch.randn(2, 5), torch.rand(2, 5) > 0.5
    model = opspec.from_torch(module, x, mask, shape="x[B, T], mask?[B, T]")
    assert_close([model(x), model(x, mask)], [module(x, None), module(x, mask)])


@slow
def test_an_optional_input_may_have_other_sizes_than_the_first():
    module = Net(lambda _, x, y, mask: x.sum() * (y if mask is None else y * mask))
    x, y = torch.randn(2), torch.randn(3, 4)
    model = opspec.from_torch(module, x, y, y > 0, shape="x[B], y[N, T], mask?[N, T]")
    assert_close(model(x, y), module(x, y, None))


@slow
def test_an_unread_input_keeps_its_place():
    model = opspec.from_torch(
        Net(lambda _, x, y, z: {"a": z + 1}), torch.ones(2), 3, torch.ones(2, 3)
    )
    assert model.plan.input_shapes == {"x": ("B",), "x2": ("B", 3)}
    assert_close(model(torch.ones(1), torch.zeros(1, 3)), torch.ones(1, 3))


@slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_plan_has_the_modules_dtype(dtype):
    module = Net(lambda self, x: self.fc(x).float().softmax(-1).to(x.dtype), fc=nn.Linear(3, 4))
    x = torch.randn(2, 3, dtype=dtype)
    assert_close(opspec.from_torch(module.to(dtype), x)(x), module(x))


@slow
def test_the_result_is_saved_summarised_and_exported(tmp_path):
    module = Net(
        lambda self, x: self.norm(self.rnn(x * self.scale)[0]),
        rnn=nn.GRU(3, 4, batch_first=True),
        norm=Norm(4),
        scale=torch.randn(3),
    ).eval()
    model = opspec.from_torch(module, torch.randn(2, 5, 3), shape="x[B, T, 3]")
    assert model.plan.parameters == sum(p.numel() for p in module.parameters())
    assert "gru" in str(model.plan.summary(T=7))
    opspec.save(model, tmp_path / "net.safetensors")
    opspec.export_python(model, tmp_path / "net.py")
    exec((tmp_path / "net.py").read_text(), source := {})
    (exported := source["Model"]()).load_state_dict(model.state_dict())
    x = torch.randn(3, 7, 3)
    assert_close([opspec.load(tmp_path / "net.safetensors")(x), exported(x)], [module(x)] * 2)


@pytest.mark.parametrize(
    ("inputs", "shape", "message"),
    [
        ((), None, "needs example inputs"),
        ((torch.ones(2, 4),), None, "the module fails on the example"),
        ((torch.ones(2, 3),), "x[B, 4]", "the example for `x[B, 4]` is [2, 3]"),
        ((torch.ones(2, 3),), "x[B, B]", "where B = 2"),
        ((torch.ones(2, 3),), "x[B]", "must list each axis"),
        ((torch.ones(2, 3),), "x[B, 3], y[B]", "lists 2 inputs"),
        ((torch.ones(2, 3),), "x[B, 3", "in the given shape"),
    ],
)
def test_bad_arguments_are_explained(inputs, shape, message):
    assert message in str(refusal(nn.Linear(3, 2), *inputs, shape=shape))
