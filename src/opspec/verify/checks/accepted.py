"""Everything that must hold of a call that the checker accepts."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch

from opspec.backend.model.samples import fix, sample_sizes
from opspec.base.diagnostics import listing
from opspec.plan.plan import Plan
from opspec.symbolic.size import from_data
from opspec.verify.behaviour.batch import check_batch
from opspec.verify.behaviour.devices import check_devices
from opspec.verify.behaviour.gradients import check_gradients
from opspec.verify.behaviour.state import check_state
from opspec.verify.behaviour.tracing import check_value_reads
from opspec.verify.cases.case import Case
from opspec.verify.checks.autocast import check_autocast
from opspec.verify.checks.leaks import check_causal, check_mask
from opspec.verify.checks.macs import check_macs
from opspec.verify.checks.reference import check_reference
from opspec.verify.checks.watched_model import WatchedModel, scramble
from opspec.verify.failure import Failure, blaming, noting, shown_with
from opspec.verify.remarks import Remarks

_NO_INTEGER_KERNEL = re.compile(r"not implemented for '(Long|Int|Short|Char|Byte|Bool)'")


def devices() -> list[str]:
    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@contextmanager
def laboratory() -> Iterator[None]:
    """Full precision, gradients and no warnings; the caller's random state is left as it was."""
    with (
        ExitStack() as stack,
        torch.random.fork_rng(devices=[0] if "cuda" in devices() else []),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        yield


def _without_onednn() -> AbstractContextManager[None]:
    """Its bfloat16 kernels differ by processor and have given NaN, which is no spec's fault."""
    return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)


@contextmanager
def _with_kernels(device: str) -> Iterator[None]:
    """Ends the checks where CUDA lacks a kernel for integers that the CPU has."""
    try:
        yield
    except Failure as failure:
        if device == "cpu" or not _NO_INTEGER_KERNEL.search(failure.message):
            raise


def check_case(case: Case, dtypes: Sequence[str], remarks: Remarks) -> None:
    """All checks in float32, then those that need no precision in each of `dtypes`."""
    spec = case.op.spec
    with shown_with(case.text):
        plan = accepted_plan(case)
        for device in devices():
            with noting(f"on {device}" if device != "cpu" else ""), _with_kernels(device):
                _check_closely(case, WatchedModel(spec, plan, case.sizes, device), remarks)
        # Some dtype besides torch's default must show a tensor that is made without one.
        others = [("float64" if dtype in spec.unsupported else dtype) for dtype in dtypes]
        for dtype in [dtype for dtype in dict.fromkeys(others) if dtype not in spec.unsupported]:
            for device in devices():
                setting = f"in {dtype}" if device == "cpu" else f"in {dtype} on {device}"
                with noting(setting), _without_onednn(), _with_kernels(device):
                    check_runs(WatchedModel(spec, accepted_plan(case, dtype), case.sizes, device))


def accepted_plan(case: Case, dtype: str = "float32") -> Plan:
    spec = case.op.spec
    what = "its relations accept a call that " + (
        "cannot be resolved" if spec.torch else "its parts refuse"
    )
    with blaming("signature", spec, ("relations",), what):
        plan = case.resolve(dtype)
        list(plan.walk())  # a built-in composite finds its parts only when asked
        return plan


def check_runs(watched: WatchedModel) -> bool:
    """Weights, shapes, dtypes and gradients, in both modes. Gives whether training could run."""
    watched.check_weights()
    watched.check_gradients(False)
    can_train = watched.can_train()
    own = [k for n, s in watched.nodes if s.op.spec is watched.spec for k in n.weight_keys]
    watched.check_gradients(can_train, own)
    return can_train


def _check_closely(case: Case, watched: WatchedModel, remarks: Remarks) -> None:
    scramble(watched.model)
    watched.check_weights()
    check_state(watched)
    can_train = check_runs(watched)
    if watched.device == "cpu":
        with blaming("macs", watched.spec, ("macs",), "cannot count its multiply-adds"):
            declared = watched.plan.macs_formula
            if declared is not None:
                most = fix(watched.plan.at_most(declared), watched.sizes)
                check_macs(watched, most, is_bound=bool(from_data(declared)))
    # Another device draws other random numbers than the reference does on the CPU.
    references = check_reference(case, watched, can_train and watched.device == "cpu", remarks)
    check_causal(watched)
    check_mask(watched)
    if watched.device == "cpu":
        check_batch(watched, can_train)
        check_value_reads(watched, can_train)
        check_devices(watched, can_train)
        check_gradients(case, watched, references, can_train)
    if case.run_time:
        watched.resize(sample_sizes(watched.plan))
        with noting("at " + listing(f"{name} = {size}" for name, size in watched.sizes.items())):
            watched.run()
    if "autocast" not in watched.spec.unsupported:
        watched.resize(case.sizes)
        with _without_onednn():
            check_autocast(watched)
