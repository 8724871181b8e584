"""Search for an interleaving of transactions, with or without faults, that breaks an invariant."""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.errors import Flaky, InvalidArgument, UnsatisfiedAssumption

from cassorm import Session, create_engine
from cassorm.exc import CommitUnknown, Conflict, IntegrityError, Unavailable
from cassorm.testing.schedules import FAULTS, Call, Function, Outcome, Play, Switch
from cassorm.testing.strands import repeatable_ids

_ORDINARY_ENDS = (Conflict, IntegrityError, Unavailable, CommitUnknown)
# Most transactions make a few round trips. The shrinker can lower one number, but not cross between ranges.
_TRIPS = st.sampled_from(sorted([*range(3)] * 12 + [*range(10)] * 4 + [*range(10, 40, 2)]))
_SWITCHES = st.builds(Switch, to=st.integers(0, 2), cut=st.sampled_from([0, 0, 0, 1, 1, 2, 5]))


class BrokenInvariant(AssertionError):
    """Its message is the simplest schedule found, and its cause is the error that the schedule led to."""


def check_transactions(
    transactions: Sequence[Function | st.SearchStrategy[Function]],
    *,
    invariant: Callable[..., object],
    setup: Function | None = None,
    isolation_level: str | None = None,
    faults: bool = True,
    expected: type[Exception] | tuple[type[Exception], ...] = (),
    max_calls: int = 4,
    max_examples: int = 200,
) -> None:
    """Call some of the functions at once on a simulated cluster, in many ways. Raises `BrokenInvariant`.

    Each run is `setup(session)`, up to `max_calls` calls made as by `sessionmaker.run`, and then
    `invariant(session)` or `invariant(session, outcomes)`, which asserts or returns a bool. A call may end
    with one of the `expected` errors, or with one that a commit may always raise; any other is a failure.
    """
    if not isinstance(transactions, Sequence) or not transactions:
        raise InvalidArgument("`transactions` is empty or no list. Give a list of functions of a session.")
    for each in (*transactions, invariant, setup or bool):
        if inspect.iscoroutinefunction(each) or not (callable(each) or isinstance(each, st.SearchStrategy)):
            raise InvalidArgument(f"{each!r} is no blocking function. Give `def name(session): ...`.")
    if not 1 <= max_calls <= len(ascii_uppercase):
        raise InvalidArgument(f"`max_calls` is {max_calls}. Give a number from 1 to {len(ascii_uppercase)}.")
    Session(create_engine("cassandra+embedded://"), isolation_level=isolation_level)  # refuses a wrong one
    functions = [each if isinstance(each, st.SearchStrategy) else st.just(each) for each in transactions]
    kinds = _SWITCHES | st.sampled_from(FAULTS) if faults else _SWITCHES
    moves = st.lists(st.tuples(_TRIPS, kinds), max_size=4)
    failures: list[BrokenInvariant] = []

    @hypothesis.settings(
        max_examples=max_examples,
        deadline=None,
        database=None,  # all checks would share one key
        report_multiple_bugs=False,
        phases=[phase for phase in hypothesis.settings().phases if phase is not Phase.explain],
        suppress_health_check=[HealthCheck.too_slow],
    )
    @hypothesis.given(st.lists(st.tuples(st.one_of(functions), moves), min_size=1, max_size=max_calls))
    def search(calls: list[Call]) -> None:
        play = Play(isolation_level)
        if setup is not None:
            play.alone("setup", setup)
        outcomes = play.together(calls)
        try:
            for name, outcome in zip(ascii_uppercase, outcomes, strict=False):
                subject = f"{name} failed"
                if outcome.error is not None and not isinstance(outcome.error, (_ORDINARY_ENDS, expected)):
                    raise outcome.error
            subject = "The invariant is broken"
            play.alone("invariant", functools.partial(_judge, invariant, outcomes))
        except UnsatisfiedAssumption:
            raise
        except Exception as error:
            failures[:] = [BrokenInvariant(_story(subject, error, outcomes, play.account))]
            raise failures[0] from error

    try:
        with repeatable_ids():
            search()
    except (BrokenInvariant, Flaky):  # a failure that does not replay has happened all the same
        if not failures:
            raise
    if failures:
        vars(failures[0]).pop("__notes__", None)  # Hypothesis's account of the same, as raw moves
        raise failures[0].with_traceback(None)


def _judge(invariant: Callable[..., object], outcomes: list[Outcome], session: Session) -> None:
    parameters = inspect.signature(invariant).parameters.values()
    takes_outcomes = sum(each.default is each.empty for each in parameters) > 1
    verdict = invariant(session, outcomes) if takes_outcomes else invariant(session)
    if verdict is not None and not verdict:
        raise AssertionError(f"{_name(invariant)} returned {verdict!r}")


def _story(subject: str, error: Exception, outcomes: list[Outcome], account: list[tuple[str, str]]) -> str:
    reason = str(error).partition("\n")[0]
    lines = [f"{subject}: {type(error).__name__}{': ' * bool(reason)}{reason}", "Calls:"]
    for name, outcome in zip(ascii_uppercase, outcomes, strict=False):
        lines.append(f"  {name} = {_name(outcome.function)}: {_ending(outcome)}")
    lines.append("Schedule:")
    for number, (who, what) in enumerate(account, 1):
        lines.append(f"{number:>3}. {who}  " + what.replace("\n", "\n" + " " * 10))
    return "\n".join(lines)


def _ending(outcome: Outcome) -> str:
    if outcome.crashed:
        return "crashed"
    if outcome.error is not None:
        return f"raised {type(outcome.error).__name__}"
    return "committed" + ("" if outcome.result is None else f", and returned {reprlib.repr(outcome.result)}")


def _name(function: Any) -> str:
    if not isinstance(function, functools.partial):
        return str(getattr(function, "__name__", function))
    given = [*map(repr, function.args), *(f"{name}={value!r}" for name, value in function.keywords.items())]
    return f"{_name(function.func)}({', '.join(given)})"
