"""Numbers and dates as people write them.

Each function gives the value that a text has under each convention that can read it.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import re
from decimal import Decimal

from babel import Locale
from babel.numbers import NumberFormatError, parse_decimal
from dateutil import parser

from cassorm.values.temporal import decode_datetime

_LOCALES = {"point": (Locale("en"), ".", ","), "comma": (Locale("de"), ",", ".")}
_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e\uff0c\u00a0\u202f\u2009\u2019", "--.,   '")
_NEGATIVE = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-")
_NUMBER = re.compile(r"[+-]?[\d.,' ]+(?:[eE][+-]?\d{1,4})?")

_ORDERS = ("day-first", "month-first")
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d(?::?\d\d){0,2})?"
_ISO = re.compile(rf"\d{{8}}(?:T\d{{6}}Z?)?|\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK}(?:\[.+\])?)?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})([-./])(\d\d?)\2(\d\d?)(?:,?[T ]+(.+))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-./]) ?(\d\d?)\2 ?(\d{4})(?:,? +(.+))?")
_MONTH_NAME = re.compile(
    r"(?=.*(?<![\d:+])\d{4}\b).*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.I
)
_TIME = re.compile(r"\d\d?(?::\d\d|\s*[ap]\.?m\b)", re.I)
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC)\s*(?=[+-])")  # dateutil would reverse its sign, as POSIX does
_FAR_APART = (dt.datetime(2000, 1, 1), dt.datetime(2004, 3, 15))
_LONGEST_DATE = 100


def numbers_in(text: str) -> dict[str, Decimal]:
    if text.isdecimal():
        return dict.fromkeys(_LOCALES, Decimal(text))
    text = text.translate(_TYPOGRAPHY)
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    found = {}
    if _NUMBER.fullmatch(text):
        for name, (locale, mark, group) in _LOCALES.items():
            whole, marked, fraction = text.removeprefix("+").partition(mark)
            grouped = whole.replace(" ", group).replace("'", group)
            with contextlib.suppress(NumberFormatError, ArithmeticError):
                if group in grouped:
                    # Babel is slow to refuse 12.5 as thousands, and most fractions are of that kind.
                    if (grouped != whole and group in whole) or grouped[-4:-3] != group:
                        continue
                    whole = str(parse_decimal(grouped, locale, strict=True))
                found[name] = Decimal(f"{whole}.{fraction}" if marked else whole)
    return found


def moments_in(text: str) -> dict[str, dt.datetime]:
    found = {}
    if len(text) <= _LONGEST_DATE:
        for order in _ORDERS:
            with contextlib.suppress(ValueError, ArithmeticError):
                found[order] = _moment(text, order)
    return found


def _moment(text: str, order: str) -> dt.datetime:
    if _ISO.fullmatch(text):
        return decode_datetime(text)
    text = " ".join(text.split())
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, clock = match.groups()
    elif match := _YEAR_LAST.fullmatch(text):
        day, _, month, year, clock = match.groups()
        if order == "month-first":
            day, month = month, day
    elif _MONTH_NAME.match(text):
        # dateutil fills in what a text lacks, and so would make the two differ.
        moment, other = (_parse(text, default) for default in _FAR_APART)
        if moment == other and f"{moment.year:04}" in text:
            return moment
    if not match:
        raise ValueError(text)
    return dt.datetime.combine(
        dt.date(int(year), int(month), int(day)), time_in(clock) if clock else dt.time()
    )


def time_in(text: str) -> dt.time:
    if len(text) > _LONGEST_DATE or not _TIME.match(text):
        raise ValueError(text)
    moment = _parse(text, _FAR_APART[0])
    if moment.date() != _FAR_APART[0].date():
        raise ValueError(text)
    return moment.timetz()


def _parse(text: str, default: dt.datetime) -> dt.datetime:
    return parser.parse(_NAMED_OFFSET.sub("", text), default=default, tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> dt.tzinfo | None:
    """An abbreviation such as CST stands for several zones."""
    if offset is None and name is not None:
        raise ValueError(name)
    return None if offset is None else dt.timezone(dt.timedelta(seconds=offset))
