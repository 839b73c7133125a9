from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model import units

SEEDED = settings(derandomize=True, database=None, deadline=None)
PARSERS = [units.parse_watts, units.parse_percent, units.parse_ratio, units.parse_duration, units.parse_time]
NOON = datetime(2027, 1, 5, 12, tzinfo=UTC)

READ = {
    units.parse_watts: {700: 700, "700W": 700, " 0.7 kw ": 700, "4.5\xa0MW": 4_500_000, "1e3": 1000, "33.2kW": 33_200},
    units.parse_percent: {"80%": units.Percent(80), "12.5 %": units.Percent(12.5)},
    units.parse_ratio: {"95%": 0.95, "0.8": 0.8, "100%": 1},
    units.parse_duration: {"500ms": 0.5, "1h30m": 5400, "5 M": 300, 2: 2, "0s": 0},
    units.parse_time: {"2027-01-05T12:00:00Z": NOON, "2027-01-05 14:00:00+02:00": NOON, "2027-01-05t12:00z": NOON},
}
REFUSED = {
    units.parse_watts: {"5mW": "ambiguous", "1,5kW": "comma", "nan": "700W", True: "700W", "-1": "0W", "5kVA": "700W"},
    units.parse_percent: {"101%": "100%", "5W": "100%"},
    units.parse_ratio: {"0%": "above 0%", "80": "80%"},
    units.parse_duration: {"soon": "2s", "-1s": "2s", "99999d": "ten years"},
    units.parse_time: {"2027-01-05T12:00:00": "zone", "2027-02-30T00:00:00Z": "RFC 3339", "2027-01-05": "RFC 3339"},
}


def rows(table):
    return [(parse, *case) for parse, cases in table.items() for case in cases.items()]


@pytest.mark.parametrize(("parse", "written", "value"), rows(READ))
def test_read(parse, written, value):
    assert parse(written) == value


@pytest.mark.parametrize(("parse", "written", "cause"), rows(REFUSED))
def test_refused(parse, written, cause):
    with pytest.raises(ValueError, match=cause):
        parse(written)


@SEEDED
@given(st.integers(0, units.MAX_WATTS), st.sampled_from([("W", 0), ("kW", 3), ("KW", 3), (" MW", 6)]))
def test_whole_watts_are_exact_in_any_unit(watts, unit):
    parsed = units.parse_watts(f"{Decimal(watts).scaleb(-unit[1]):f}{unit[0]}")
    assert (parsed, type(parsed)) == (watts, int)


@SEEDED
@given(st.integers(0, units.MAX_SECONDS), st.datetimes(datetime(1970, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_what_is_printed_reads_back(seconds, time):
    assert units.parse_duration(units.format_duration(seconds)) == seconds
    assert units.parse_time(units.format_time(time)) == time.replace(microsecond=0)


@pytest.mark.parametrize("parse", PARSERS)
@SEEDED
@given(st.text("0123456789.,eE+-% kWMmsh:TZ٣", max_size=12) | st.floats() | st.integers() | st.none())
def test_anything_is_refused_or_is_stored_without_change(parse, written):
    try:
        value = parse(written)
    except ValueError:
        return
    assert parse(str(value)) == value


def test_only_the_spelling_of_milliwatts_is_ambiguous():
    assert [units.parse_watts(text) for text in ("1 mw", "1Mw", "1MW")] == [1_000_000] * 3
