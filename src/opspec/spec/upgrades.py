"""Reads a stored call as it was meant, whatever has changed in its op's spec since."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from opspec.spec.format.arguments import PRESET_KEYWORD, is_required
from opspec.spec.format.forms import Form, ListOf, TableOf, key
from opspec.spec.format.model.spec import Spec, Upgrade
from opspec.spec.format.model.values import EMPTY, FLAG, TEXT, WHOLE
from opspec.symbolic.expression import environment
from opspec.symbolic.pack import Pack, RankError
from opspec.symbolic.scope import Scope

Arguments = dict[str, object]


class UpgradeError(Exception):
    """The spec has changed in a way that it does not describe."""


@frozen
class CallForm:
    """What a call's text meant when it was stored. Format 1 recorded only the version."""

    version: int = key(WHOLE, "It is the version that the call was written for.")
    upgrades: tuple[str, ...] = key(ListOf(TEXT), "It lists the upgrades that the spec had.", ())
    positional: tuple[str, ...] | None = key(ListOf(TEXT), "It lists those arguments.", None)
    defaults: Mapping[str, object] = key(TableOf(Form()), "It holds the defaults.", EMPTY)
    derived: Mapping[str, str] = key(TableOf(TEXT), "It holds the computed defaults.", EMPTY)
    presets: Mapping[str, Mapping[str, object]] = key(
        TableOf(TableOf(Form())), "It holds the presets.", EMPTY
    )
    may_be_newer: bool = key(FLAG, "The call is in a body that may have been edited since.", False)

    @staticmethod
    def of(spec: Spec) -> CallForm:
        args = spec.args.items()
        return CallForm(
            version=spec.version,
            upgrades=tuple([upgrade.identity for upgrade in spec.upgrades]),
            positional=tuple([name for name, arg in args if arg.positional]),
            defaults={n: a.default for n, a in args if not (is_required(a) or a.default_from)},
            derived={name: str(arg.default_from) for name, arg in args if arg.default_from},
            presets=spec.presets,
        )

    def is_current(self, spec: Spec) -> bool:
        if self.positional is None:
            return not pending(spec, self.version, self.upgrades)
        return self == CallForm.of(spec)

    def without_changed_defaults(self, spec: Spec) -> CallForm:
        """The present form, for an edited body. A call that leaves out an argument whose default
        has changed may mean either value, so it is refused, as for a changed formula."""
        now = CallForm.of(spec)
        old, new = {**self.defaults, **self.derived}, {**now.defaults, **now.derived}
        changed = {name: str(old[name]) for name in old if new.get(name, old[name]) != old[name]}
        kept = {name: value for name, value in now.defaults.items() if name not in changed}
        return evolve(now, defaults=kept, derived={**now.derived, **changed})


def pending(spec: Spec, version: int, had: Sequence[str]) -> list[Upgrade]:
    """The upgrades that something stored at `version` needs, in order."""
    needed = [
        upgrade
        for upgrade in spec.upgrades
        if (upgrade.version >= version if upgrade.counts else upgrade.identity not in had)
    ]
    return sorted(needed, key=lambda upgrade: (upgrade.counts, upgrade.version))


def reaches_present(spec: Spec, version: int) -> bool:
    steps = {upgrade.version for upgrade in spec.upgrades if upgrade.counts}
    return 0 <= spec.version - version == sum(step >= version for step in steps)


def upgraded_call(
    spec: Spec, form: CallForm, values: Sequence[object], named: Mapping[str, object]
) -> Arguments:
    """A stored call's arguments, all by keyword, as the present version takes them."""
    upgrades = pending(spec, form.version, form.upgrades)
    if form.may_be_newer:
        upgrades = [upgrade for upgrade in upgrades if upgrade.new_names.isdisjoint(named)]
    call = _by_keyword(spec, form, upgrades, values, named)
    policy = call.get(PRESET_KEYWORD)
    if isinstance(policy, str) and policy in form.presets:
        del call[PRESET_KEYWORD]
        call = {**form.presets[policy], **call}
    elif isinstance(policy, str) and policy in spec.presets:
        call = {**spec.presets[policy], **call}
    if not upgrades:
        _check_unchanged(spec, form, call)
    call = {**form.defaults, **call}
    for position, upgrade in enumerate(upgrades):
        fallbacks: Arguments = {name: arg.default for name, arg in spec.args.items()}
        for later in reversed(upgrades[position:]):
            fallbacks.update(later.defaults)
        call = _next_version(upgrade, {**upgrade.defaults, **call}, fallbacks)
    # `None` says more than leaving the argument out only where that would give a default.
    has_default = {name for name, arg in spec.args.items() if arg.default is not None}
    return {name: v for name, v in call.items() if v is not None or name in has_default}


def renamed(weight_key: str, upgrades: Sequence[Upgrade]) -> str:
    """A weight's key, or a submodule's path, after these upgrades."""
    for upgrade in upgrades:
        for old, new in upgrade.renamed_weights.items():
            if f"{weight_key}.".startswith(f"{old}."):
                weight_key = new + weight_key[len(old) :]
                break
    return weight_key


def former_keys(weight_key: str, upgrades: Sequence[Upgrade]) -> tuple[str, ...]:
    """What earlier versions called a weight."""
    keys = [weight_key]
    for upgrade in sorted(upgrades, key=lambda upgrade: -upgrade.version):
        keys += [
            old + keys[-1][len(new) :]
            for old, new in upgrade.renamed_weights.items()
            if f"{keys[-1]}.".startswith(f"{new}.")
        ]
    return tuple(keys[1:])


def _by_keyword(
    spec: Spec,
    form: CallForm,
    upgrades: list[Upgrade],
    values: Sequence[object],
    named: Mapping[str, object],
) -> Arguments:
    orders = [form.positional, *(u.positional for u in upgrades), CallForm.of(spec).positional]
    order = next(names for names in orders if names is not None)
    removed = {name for upgrade in upgrades for name in upgrade.removed}
    aliases = {a: name for name, arg in spec.args.items() for a in arg.aliases if a not in removed}
    call = dict(zip(order, values, strict=False))
    if rest := tuple(values[len(order) :]):
        variadic = next((name for name, arg in spec.args.items() if arg.variadic), None)
        if variadic is None:
            raise UpgradeError(f"the call has more than {len(order)} positional arguments")
        call[variadic] = rest[0] if len(rest) == 1 else rest
    return call | {aliases.get(name, name): value for name, value in named.items()}


def _check_unchanged(spec: Spec, form: CallForm, call: Arguments) -> None:
    """A changed literal default can be passed as a value, but a changed formula cannot."""
    now = CallForm.of(spec)
    for name in [*form.defaults, *form.derived]:
        if name not in spec.args:
            raise UpgradeError(f"the argument `{name[:80]}` is gone")
        value = call.get(name, form.defaults.get(name))
        left_out = value is None or value == spec.args[name].unset
        if left_out and form.derived.get(name) != now.derived.get(name):
            old, new = (each.derived.get(name, each.defaults.get(name)) for each in (form, now))
            raise UpgradeError(f"the default of `{name}` was `{old!s:.80}`, and is now `{new}`")


def _next_version(upgrade: Upgrade, call: Arguments, fallbacks: Arguments) -> Arguments:
    changed = {name: value for name, value in call.items() if name not in upgrade.removed}
    for name, formula in upgrade.args.items():
        read = {old: call.get(old, fallbacks.get(old)) for old in formula.names}
        values = {old: Pack(v) if isinstance(v, tuple) else v for old, v in read.items()}
        scope = Scope()
        try:
            value = formula.evaluate(environment(scope) | values)
        except (TypeError, ValueError, ArithmeticError, LookupError, RankError) as caught:
            raise UpgradeError(f"`{formula}` cannot be computed from {read}: {caught}") from None
        if scope.needs:
            raise UpgradeError(f"`{formula}` is not a whole number for {read}")
        changed[name] = tuple(value) if isinstance(value, tuple) else value
    return changed
