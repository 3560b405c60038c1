"""A plan's model on real tensors, held against what the specs declare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_leaves

from opspec.backend.model.op_module import weights_of
from opspec.backend.model.samples import fix, sample_inputs
from opspec.base.dtypes import dtype_name
from opspec.ir.graph import Instance
from opspec.ir.nodes import Node
from opspec.ir.weights import Weight
from opspec.plan.plan import Plan
from opspec.spec.format.model.spec import Spec
from opspec.symbolic.expression import Expression, environment
from opspec.symbolic.scope import Scope, truth
from opspec.symbolic.show import show
from opspec.symbolic.size import Atom, Dim, Shape, from_data, substitute
from opspec.verify.failure import Failure, blaming, body_key

_NOISE = 0.3
# torch's words for a batch too small to take statistics of, which only training minds.
_TOO_FEW_VALUES = "Expected more than 1"


def as_tensors(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def reseed(seed: int = 0, device: str = "cpu") -> None:
    """`torch.manual_seed` also records a stack trace for each kind of device, which is slow."""
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)


def tensors_in(*values: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def identical(a: Tensor, b: Tensor) -> bool:
    """NaN is the same as NaN."""
    if (a.shape, a.dtype, a.layout) != (b.shape, b.dtype, b.layout):
        return False
    a, b = a.to_dense(), b.to_dense()
    return torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all())


def is_finite(tensor: Tensor) -> bool:
    """float16 may overflow: a right op can pass its narrow range on ordinary values."""
    return bool((~tensor.isnan() if tensor.dtype is torch.float16 else tensor.isfinite()).all())


def scramble(model: nn.Module) -> None:
    """Move the weights off their first values, whose zeros and ones would hide mistakes."""
    generator = torch.Generator().manual_seed(1)
    for weight in model.parameters():
        fan_in = max(weight.shape[1:].numel(), 1)
        kind = torch.complex64 if weight.is_complex() else torch.float32
        noise = torch.randn(weight.shape, generator=generator, dtype=kind)
        noise = noise * _NOISE / fan_in**0.5
        weight.detach().add_(noise.to(weight))


class WatchedModel:
    """Every run checks the shapes and dtypes that each node gives. Failures that belong to no
    single node are laid at `spec`.
    """

    def __init__(self, spec: Spec, plan: Plan, sizes: Mapping[str, int], device: str) -> None:
        self.spec, self.plan, self.device = spec, plan, device
        with blaming("build", spec, body_key(spec), "its module cannot be built"):
            self.model = plan.build(device=device, seed=0)
        self.resize(sizes)
        self._from_data: dict[Atom, Dim] = {}
        self.nodes = [(node, node.instance) for node in plan.walk() if node.instance]
        for node, instance in self.nodes:
            self.module(node).register_forward_hook(self._watcher(node, instance))
        self._is_stateful = self.declares("stateful")

    def values_of(self, instance: Instance) -> dict[str, Any]:
        """What a spec's formulas see."""
        values = {name: fix(value, self.sizes) for name, value in instance.values.items()}
        return values | environment(Scope())

    def holds(self, formula: Expression | None, instance: Instance, training: bool = False) -> bool:
        if formula is None:
            return False
        with blaming("cases", instance.op.spec, ("verify",), f"cannot work out `{formula}`"):
            return bool(truth(formula.evaluate(self.values_of(instance) | {"training": training})))

    def declares(
        self, key: Literal["random", "stateful", "mixes_samples"], training: bool = False
    ) -> bool:
        """Whether the op, or one of its parts, does this on purpose."""
        return any(
            self.holds(getattr(instance.op.spec.verify, key), instance, training)
            for _, instance in self.nodes
        )

    def resize(self, sizes: Mapping[str, int]) -> None:
        """Draw inputs with these run-time sizes, for the same model."""
        self.sizes = dict(sizes)
        with blaming("inputs", self.spec, ("verify", "inputs"), "cannot make its inputs"):
            self.inputs = list(sample_inputs(self.plan, sizes, self.device).values())

    def module(self, node: Node) -> nn.Module:
        return self.model.get_submodule(node.path)

    def run(
        self,
        inputs: Iterable[Tensor] | None = None,
        training: bool = False,
        seed: int = 0,
        keep_buffers: bool = False,
    ) -> list[Tensor]:
        """The outputs, from copies of the inputs. Runs in eval mode can be compared: they draw the
        same random numbers, and leave no state that the spec declares.
        """
        copies = [tensor.clone() for tensor in (self.inputs if inputs is None else inputs)]
        return self.call(
            copies, training, seed, keep_buffers or (self._is_stateful and not training)
        )

    def call(
        self, inputs: Sequence[Tensor], training: bool, seed: int = 0, keep_buffers: bool = False
    ) -> list[Tensor]:
        """The outputs, from these very tensors."""
        self.model.train(training)
        reseed(seed, self.device)
        when = " in training" if training else ""
        what = f"it fails{when} on a call that the checker accepts"
        try:
            with blaming("forward", self.spec, body_key(self.spec), what):
                if keep_buffers and (buffers := dict(self.model.named_buffers())):
                    copies = {key: buffer.clone() for key, buffer in buffers.items()}
                    return as_tensors(functional_call(self.model, copies, tuple(inputs)))
                return as_tensors(self.model(*inputs))
        except Failure as failure:
            if failure.check == "forward":
                key = failure.dotted_key
                failure.helps = (f"fix `{key}`, or add a relation that rules this call out",)
            raise

    def can_train(self) -> bool:
        try:
            self.run(training=True)
        except Failure as failure:
            if not str(failure.__cause__).startswith(_TOO_FEW_VALUES):
                raise
            return False
        return True

    def _watcher(self, node: Node, instance: Instance) -> Callable[..., None]:
        spec, ports = instance.op.spec, list(node.outputs)

        def watch(module: nn.Module, inputs: object, result: object) -> None:
            outputs = as_tensors(result)
            if len(outputs) != len(ports) or not all(isinstance(t, Tensor) for t in outputs):
                kinds = ", ".join(type(item).__name__ for item in outputs)
                message = "its body must give one tensor for each output"
                raise Failure("shape", spec, body_key(spec), message, ", ".join(ports), kinds)
            for symbol in instance.bounds:
                self._from_data.pop(symbol, None)
            for port, tensor, (shape, dtype) in zip(ports, outputs, instance.outputs, strict=True):
                self._measure(instance, fix(shape, self.sizes), tensor)
                declared, actual = show(self._fixed(shape)), show(tuple(tensor.shape))
                if declared != actual:
                    key = "relations" if spec.relations else "shape"
                    message = f"its body gives `{port}` another shape than the spec does"
                    helps = (f"fix `{key}`, or `{'.'.join(map(str, body_key(spec)))}`",)
                    raise Failure("shape", spec, (key,), message, declared, actual, helps)
                actual = dtype_name(tensor.dtype)
                lowered = torch.is_autocast_enabled(self.device) and tensor.is_floating_point()
                if dtype != actual and not lowered:
                    message = f"its body gives `{port}` another dtype than the spec does"
                    helps = ("a tensor that the code makes needs `dtype=`, such as an input's",)
                    raise Failure("dtype", spec, body_key(spec), message, dtype, actual, helps)

        return watch

    def _fixed(self, value: Any) -> Any:
        """With the sizes that the data has given in this run, too."""
        value = fix(value, self.sizes)
        return substitute(value, self._from_data) if self._from_data else value

    def _measure(self, instance: Instance, shape: Shape, tensor: Tensor) -> None:
        """Learns the sizes that this call's data decides, and holds them to their bounds."""
        for symbol, bound in instance.bounds.items():
            for size, actual in zip(map(self._fixed, shape), tensor.shape, strict=False):
                if from_data(size) != [symbol]:
                    continue
                most = self._fixed(bound)
                tries = (actual, *range(symbol.low, most + 1))
                found = next((n for n in tries if substitute(size, {symbol: n}) == actual), None)
                if found is None or not symbol.low <= found <= most:
                    message = f"its data gives `{symbol.name}` a value outside its bounds"
                    allowed = f"from {symbol.low} to {most}"
                    spec = instance.op.spec
                    raise Failure("shape", spec, ("relations",), message, allowed, found)
                self._from_data[symbol] = found

    def check_weights(self) -> None:
        for node, instance in self.nodes:
            if not instance.body:
                _compare_weights(instance.op.spec, instance.weights, weights_of(self.module(node)))
        built = sum(weight.numel() for weight in self.model.parameters())
        if built != self.plan.parameters:
            message = "the module has another number of parameters than the spec does"
            raise Failure("weights", self.spec, ("weights",), message, self.plan.parameters, built)

    def check_gradients(self, training: bool, weights: Iterable[str] = ()) -> None:
        """Outputs and gradients are finite, and the trainable ones among `weights` get one."""
        spec, key = self.spec, body_key(self.spec)
        leaves = [
            t.clone().requires_grad_(t.is_floating_point() or t.is_complex()) for t in self.inputs
        ]
        self.model.zero_grad()
        # cuDNN's recurrent kernels have no backward pass in eval mode.
        with torch.backends.cudnn.flags(enabled=training, allow_tf32=False):
            outputs = self.run(leaves, training)
        if not all(map(is_finite, outputs)):
            port = spec.shape.inputs[0].name
            helps = (
                f"if it takes only some values, bound them: `samples.{port} = [0.5, 2]` "
                "under [verify]",
            )
            raise Failure("finite", spec, key, "its output has NaN or infinity", helps=helps)
        if moving := [tensor for tensor in outputs if tensor.requires_grad]:
            with blaming("gradient", spec, key, "its backward pass fails"):
                torch.autograd.backward(moving, [torch.randn_like(t) for t in moving])
        named = dict(self.model.named_parameters())
        for name in weights:
            if name in named and named[name].requires_grad and named[name].grad is None:
                if name.partition(".")[2] in spec.verify.gradient:
                    continue
                message = f"no gradient reaches the weight `{name.partition('.')[2]}`"
                raise Failure("gradient", spec, key, message)
        for name, tensor in [*zip(self.plan.input_types, leaves, strict=True), *named.items()]:
            if tensor.grad is not None and not is_finite(tensor.grad.to_dense()):
                message = f"the gradient of `{name}` has NaN or infinity"
                raise Failure("gradient", spec, key, message)


def _compare_weights(spec: Spec, declared: Mapping[str, Weight], built: dict[str, Weight]) -> None:
    def described(weight: Weight | None) -> str:
        if weight is None:
            return "no such weight"
        return f"{show(weight.shape)} {weight.dtype} {'buffer' if weight.buffer else 'parameter'}"

    for key in {**declared, **built}:
        wanted, got = described(declared.get(key)), described(built.get(key))
        if wanted != got:
            message = f"the module's `{key}` is not as [weights] declares"
            raise Failure("weights", spec, ("weights", key), message, wanted, got)
