"""Normalization of human-readable dates and times to ISO 8601."""

import re
import unicodedata
from datetime import datetime, timedelta

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
DATETIME_PATTERN = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s*)?
    (?P<date>\d{8}|\w+[-/.\s年]+\w+?[-/.,\s月]+\d{1,4})日?
    (?:(?:[t_]|[\s,]+(?:at\s)?|(?<=日))(?P<before>上午|下午)?\s*
        (?P<hour>\d{1,2})(?:[:.时h]|(?<=\d\d))(?P<minute>\d\d)分?
        (?:[:.]?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?秒?)?
        \s*(?P<after>[ap]\.?m\.?)?
        \s*(?P<utc>z|utc|gmt)?\s*(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?
        (?:\[[\w/+-]+\])?
    )?""",
    re.VERBOSE,
)
NUMERIC_DATE = r"^\D*(?P<first>\d{1,2})[-/ ](?P<second>\d{1,2})[-/ ](?:\d{4}|\d{2})(?:\D|$)"


def normalize_datetime(text: str, date_order: str | None) -> str | None:
    """Return `text` in ISO 8601, or None if it is not a date. `date_order`, dmy or mdy, resolves 03/04/2024."""
    groups = DATETIME_PATTERN.fullmatch(unicodedata.normalize("NFKC", text).strip().lower())
    if not groups:
        return None
    hour, minute, second = (int(groups[part] or 0) for part in ("hour", "minute", "second"))
    if meridiem := groups["before"] or groups["after"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if meridiem[0] in "p下" else 0)
    if hour > 47 or minute > 59 or second > 60:  # timetables run past 24:00
        return None
    try:
        midnight = datetime(*_parse_date(groups["date"], date_order))
        timestamp = midnight + timedelta(hours=hour, minutes=minute, seconds=second)
    except (ValueError, OverflowError):
        return None
    if not 1900 < timestamp.year < 2200:
        return None
    iso_text = f"{timestamp.isoformat()}.{(groups['fraction'] or '0')[:9]}"
    if groups["sign"]:
        hours, minutes = int(groups["hours"]), int(groups["minutes"] or 0)
        return f"{iso_text}{groups['sign']}{hours:02}:{minutes:02}" if hours < 24 and minutes < 60 else None
    return iso_text + "Z" if groups["utc"] else iso_text


def _parse_date(text: str, date_order: str | None) -> tuple[int, int, int]:
    """Return the year, month and day in `text`."""
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text))
    if len(parts) == 1:
        return int(text[:4]), int(text[4:6]), int(text[6:])
    first, second, third = parts
    if len(first) == 4 and first.isdecimal():
        year, month, day = parts
    elif first.isalpha() or (date_order == "mdy" and second.isdecimal() and "." not in text):
        month, day, year = parts
    else:  # dates with dots are day first everywhere
        day, month, year = first, second, third
    month_number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    return int(year) + (2000 if len(year) == 2 else 0), month_number, int(day)
