"""Rules for parameters, so that a senseless one gets an error that names it."""

import math
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from pandas.api.types import is_list_like

_Generator = np.random.RandomState | np.random.Generator
Seed = int | _Generator | None


@dataclass(frozen=True)
class Rule:
    """What a parameter may be, as a test and in words. `a | b` accepts either."""

    accepts: Callable[[Any], bool]
    words: str

    def __or__(self, other: Self) -> Self:
        return type(self)(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.words} or {other.words}",
        )

    def check(self, name: str, value: Any) -> None:
        """Raise a ValueError unless the rule accepts `value`."""
        if not self.accepts(value):
            raise ValueError(f"Got {name}={value!r}, but {name} must be {self.words}.")


def number(test: Callable[[Any], bool], words: str, kind: type = Real) -> Rule:
    """Accept the finite numbers of one kind that pass `test`."""

    def accepts(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and test(value)

    return Rule(accepts, words)


def at_least(low: int) -> Rule:
    """Accept whole numbers from `low` up."""
    return number(lambda value: value >= low, f"a whole number of at least {low}", Integral)


def one_of(*options: str) -> Rule:
    """Accept these strings."""
    return Rule(
        lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options))
    )


def list_of(rule: Rule) -> Rule:
    """Accept non-empty lists, tuples and vectors whose items all pass `rule`."""

    def accepts(value: Any) -> bool:
        is_list = isinstance(value, list | tuple | range) or np.ndim(value) == 1
        return is_list and len(value) > 0 and all(map(rule.accepts, value))

    return Rule(accepts, f"a list whose items are each {rule.words}")


NONE = Rule(lambda value: value is None, "None")
FLAG = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
COUNT = at_least(1)
POSITIVE = number(lambda value: value > 0, "a positive number")
NON_NEGATIVE = number(lambda value: value >= 0, "a number of at least 0")
FRACTION = number(lambda value: 0 <= value < 1, "a number from 0 to below 1")
PROBABILITY = number(lambda value: 0 < value < 1, "a number strictly between 0 and 1")
JOBS = NONE | number(lambda value: value != 0, "a whole number other than 0", Integral)
DEVICE = Rule(
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"auto|(cpu|cuda)(:\d+)?", value)),
    "'auto', 'cpu', 'cuda' or a numbered device such as 'cuda:1'",
)
_GENERATOR = Rule(lambda value: isinstance(value, _Generator), "a NumPy random generator")
SEED = NONE | at_least(0) | _GENERATOR


def check_heads(hidden_size: int, n_heads: int) -> None:
    """Check that attention heads can share the width equally."""
    if hidden_size % n_heads:
        raise ValueError(
            f"Got hidden_size={hidden_size} and n_heads={n_heads}, but hidden_size must be a "
            "multiple of n_heads."
        )


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a generator. None takes fresh entropy, never NumPy's global state."""
    SEED.check("random_state", random_state)
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)


def as_tuple(names: Any) -> tuple[Hashable, ...]:
    """Return None, one name or a list of names as a tuple."""
    if names is None:
        return ()
    return tuple(names) if is_list_like(names) else (names,)
