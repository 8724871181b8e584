"""Turn the text of a CSV cell into the JSON data that its field takes."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from enum import Enum, Flag
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from cassorm.model.attributes import Attribute, Property, Relationship
from cassorm.transfer.faults import Mistake
from cassorm.transfer.json_lines import parse_json
from cassorm.transfer.options import FileOptions
from cassorm.transfer.spellings import moments_in, numbers_in, time_in
from cassorm.values import Codec, codec_for
from cassorm.values.errors import shown

T = TypeVar("T")

_NUMBERS, _DATES = ("int", "float", "decimal"), ("date", "datetime")
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], False
)
_NOT_FINITE = {"nan", "inf", "-inf", "infinity", "-infinity"}
_DURATION = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d{1,6})?)")
_IF_NONE = "If it means no value, give --null {}"


class _Convention(Generic[T]):
    """A text that can be read in two ways follows the rest of the file, if all of that agrees."""

    def __init__(
        self,
        option: str,
        given: str | None,
        read: Callable[[str], dict[str, T]],
        texts: Callable[[], Iterable[str]],
    ) -> None:
        self._option, self._given, self._read, self._texts = option, given, read, texts

    @cached_property
    def _shown_by_file(self) -> str | None:
        seen = {name for text in self._texts() if len(found := self._read(text)) == 1 for name in found}
        return seen.pop() if len(seen) == 1 else None

    def value_of(self, text: str) -> T | None:
        found = self._read(text)
        if self._given is not None:
            if found and self._given not in found:
                raise Mistake(f"{shown(text)} does not fit {self._option} {self._given}. Correct one of them")
            return found.get(self._given)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if self._shown_by_file is None:
            readings = [f"{self._option} {name} for {value}" for name, value in found.items()]
            choices = ", or ".join(readings).replace(" 00:00:00", "")
            raise Mistake(f"{shown(text)} can be read in two ways. Give {choices}")
        return found[self._shown_by_file]


class CellReaders:
    """`texts_of` reads the file again, for the cells of the fields of some kinds."""

    def __init__(self, options: FileOptions, texts_of: Callable[[Collection[str]], Iterable[str]]) -> None:
        self._date_format = options.date_format
        self._numbers = _Convention("--decimal", options.decimal, numbers_in, partial(texts_of, _NUMBERS))
        self._dates = _Convention("--date-order", options.date_order, moments_in, partial(texts_of, _DATES))

    def reader_for(self, attribute: Attribute) -> Callable[[str], Any]:
        if isinstance(attribute, Relationship) and attribute.shape != "one":
            return _json
        if not isinstance(attribute, Property):
            return str
        codec = attribute.codec
        if codec.kind == "enum" and not issubclass(codec.python_type, Flag):
            return partial(_member, codec.python_type)
        if codec.kind in _NUMBERS:
            return partial(self._number, codec.kind)
        if codec.kind in _DATES:
            return partial(self._moment, codec)
        if codec.kind in ("str", "bytes", "uuid", "enum"):
            return str
        return {"bool": _truth, "time": _time, "timedelta": _duration}.get(codec.kind, _json)

    def _number(self, kind: str, text: str) -> Decimal | str:
        if kind == "float" and text.lower() in _NOT_FINITE:
            return text
        number = self._numbers.value_of(text)
        if number is None:
            raise Mistake(f"{shown(text)} is not a number. {_IF_NONE.format(shown(text))}")
        if kind == "int" and number != number.to_integral_value():
            raise Mistake(f"{shown(text)} is not a whole number. Round it, or change the field's type")
        if kind == "int" and number.as_tuple().exponent > 0:  # type: ignore[operator]
            raise Mistake(
                f"{shown(text)} may have been rounded by a spreadsheet. Save it with all its digits"
            )
        return number

    def _moment(self, codec: Codec, text: str) -> str:
        moment = None
        if self._date_format is not None:
            with contextlib.suppress(ValueError, re.error):
                moment = dt.datetime.strptime(text, self._date_format)
        moment = moment or self._dates.value_of(text)
        if moment is None and numbers_in(text):
            raise Mistake(
                f"{shown(text)} is a number, not a date. Format the column as dates, and save again"
            )
        if moment is None:
            raise Mistake(
                f"{shown(text)} is not a whole date in a known form. Correct it, or describe it with "
                f"--date-format, such as '%d/%m/%y'. {_IF_NONE.format(shown(text))}"
            )
        if codec.kind == "datetime":
            return codec.encode(moment)
        if moment.time() != dt.time():
            raise Mistake(f"{shown(text)} has a time of day, which a date would lose. Remove it")
        return moment.date().isoformat()


def _truth(text: str) -> bool:
    if (truth := _TRUTH.get(text.lower())) is None:
        raise Mistake(f"{shown(text)} is neither true nor false. Write true, false, yes, no, 1 or 0")
    return truth


def _member(cls: type[Enum], text: str) -> str:
    if text in cls.__members__:
        return text
    wanted = text.casefold()
    members = cls.__members__.items()
    found = {each.name for name, each in members if wanted in (name.casefold(), str(each.value).casefold())}
    if len(found) != 1:
        raise Mistake(
            f"{shown(text)} is not one member of {cls.__name__}. Write {' or '.join(cls.__members__)}"
        )
    return found.pop()


def _time(text: str) -> str:
    try:
        return time_in(text).isoformat()
    except (ValueError, ArithmeticError):
        raise Mistake(f"{shown(text)} is not a time of day. Write it as 13:05 or 1:05 PM") from None


def _duration(text: str) -> str:
    if match := _DURATION.fullmatch(text):
        return "PT{}H{}M{}S".format(*match.groups())
    try:
        codec_for(dt.timedelta).decode(text)
    except ValueError:
        raise Mistake(f"{shown(text)} is not a duration. Write it as 1:30:00 or PT1H30M") from None
    return text


def _json(text: str) -> Any:
    try:
        return parse_json(text)
    except Mistake as mistake:
        raise Mistake(
            f'{mistake.reason} Write this column in JSON, such as ["a"], {{"a": 1}} or "a"'
        ) from None
