"""Dates, times and durations as the text that java.time writes."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from cassorm.values.errors import Unfit, corrupt, shown, with_article, wrong_type

_DURATION = re.compile(
    r"(-?)P(?=.)(?:(-?\d+)D)?(?:T(?=.)(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?)(\d+)(?:\.(\d{1,9}))?S)?)?", re.ASCII
)
# Java lets an offset stand as the name of a zone.
_OFFSET_AS_ZONE = re.compile(r"UT|(?:UTC?|GMT)[+-]\d\d:\d\d(?::\d\d)?")


def encode_date(value: Any) -> str:
    if type(value) is not date:
        raise wrong_type(value, date)
    return value.isoformat()


def encode_time(value: Any) -> str:
    if type(value) is not time:
        raise wrong_type(value, time)
    zone = value.tzinfo
    if zone is None:
        return _clock(value)
    offset = zone.utcoffset(None)
    if offset is None or isinstance(zone, ZoneInfo):
        raise Unfit("has a named zone but no date. Give it a datetime.timezone, or store a datetime.")
    return _clock(value.replace(tzinfo=None)) + _offset(offset)


def encode_datetime(value: Any) -> str:
    if type(value) is not datetime:
        raise wrong_type(value, datetime)
    zone = value.tzinfo
    suffix = "" if zone is None else "Z" if zone is UTC else _zone_suffix(value, zone)
    # Only with its seconds can Java read a time in UTC as an Instant.
    return f"{value.date().isoformat()}T{_clock(value.time(), suffix == 'Z')}{suffix}"


def decode_datetime(text: str) -> datetime:
    if "[" not in text:
        return datetime.fromisoformat(text)
    head, _, tail = text.partition("[")
    moment, key = datetime.fromisoformat(head), tail[:-1]
    if moment.tzinfo is None or not tail.endswith("]"):
        raise corrupt(text, "a datetime")
    zone = _zone_named(key)
    if zone is None:
        if _OFFSET_AS_ZONE.fullmatch(key):
            return moment
        raise corrupt(key, "a known time zone")
    day, clock, offset = moment.date(), moment.time(), moment.utcoffset()
    local = datetime.combine(day, clock, zone)
    if local.utcoffset() == offset or (local := local.replace(fold=1)).utcoffset() == offset:
        return local
    try:
        return moment.astimezone(zone)  # The zone's rules have changed. Indexes hold the instant, so keep it.
    except OverflowError:
        return moment


def encode_timedelta(value: Any) -> str:
    if type(value) is not timedelta:
        raise wrong_type(value, timedelta)
    total = (value.days * 86_400 + value.seconds) * 1_000_000 + value.microseconds
    sign = "-" if total < 0 else ""
    minutes, micros = divmod(abs(total), 60_000_000)
    hours, minutes = divmod(minutes, 60)
    text = f"PT{sign}{hours}H" if hours else "PT"
    if minutes:
        text += f"{sign}{minutes}M"
    if micros or not total:
        seconds = f"{micros // 1_000_000}.{micros % 1_000_000:06}".rstrip("0").rstrip(".")
        text += f"{sign}{seconds}S"
    return text


def decode_timedelta(text: str) -> timedelta:
    match = _DURATION.fullmatch(text)
    if match is None:
        raise corrupt(text, "a duration")
    sign, days, hours, minutes, seconds_sign, seconds, fraction = match.groups("")
    micros = int(f"{seconds_sign}{seconds}{fraction[:6]:0<6}")
    micros += ((int(days or 0) * 24 + int(hours or 0)) * 60 + int(minutes or 0)) * 60_000_000
    try:
        return timedelta(0, 0, -micros if sign else micros)
    except OverflowError:
        raise corrupt(text, "within the range of a timedelta") from None


def _clock(naive: time, with_seconds: bool = False) -> str:
    text, micros = naive.isoformat(), naive.microsecond
    if micros:
        return text if micros % 1000 else text[:-3]
    return text if with_seconds or naive.second else text[:-3]


@lru_cache(maxsize=256)
def _offset(offset: timedelta) -> str:
    if not offset:
        return "Z"
    if offset.microseconds:
        raise Unfit("has a UTC offset with a fraction of a second. Convert it to UTC.")
    return ("-" if offset.days < 0 else "+") + _clock((datetime.min + abs(offset)).time())


def _zone_suffix(value: datetime, zone: tzinfo) -> str:
    if isinstance(zone, ZoneInfo):
        if zone.key is None or _zone_named(zone.key) is None:
            raise Unfit(f"has a zone with the unknown key {shown(zone.key)}. Make it with ZoneInfo(key).")
        return f"{_offset(value.utcoffset())}[{zone.key}]"
    offset = zone.utcoffset(None)  # Only a fixed offset needs no date.
    if offset is None or offset != value.utcoffset():
        raise Unfit(f"has {with_article(type(zone))} as its zone, which would be lost. Use a ZoneInfo.")
    return _offset(offset)


@lru_cache(maxsize=1024)  # ZoneInfo itself keeps only eight zones.
def _zone_named(key: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(key)
    except (KeyError, ValueError, OSError, TypeError, RecursionError):  # A key is looked up as a path.
        return None
