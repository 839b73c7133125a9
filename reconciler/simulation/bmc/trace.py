"""Read a recording of one GPU's draw, and play it as the demand of many."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reconciler.config.reading.decode import decode_spreadsheet
from reconciler.model.diagnostics import Origin, refusal

# In order of preference: a cap acts on the average.
_WATTS_COLUMNS = ("average_watts", "watts", "instant_watts")


@dataclass(frozen=True, eq=False)
class Trace:
    """Each sample holds until the next, and the whole repeats every `period` seconds."""

    seconds: NDArray[np.float64]
    """Rising from zero."""
    watts: NDArray[np.float64]
    period: float


def read_trace(path: Path) -> Trace:
    """A CSV file with the columns `seconds` and `average_watts` (or `watts`, or `instant_watts`)."""
    try:
        text = decode_spreadsheet(path.read_bytes(), str(path), "bad-trace")
        samples = _samples(csv.DictReader(io.StringIO(text)), str(path))
    except (OSError, csv.Error) as problem:
        raise refusal("bad-trace", f"cannot read the trace {path}: {problem}") from None
    if not samples:
        raise refusal("bad-trace", "the trace has no samples", Origin(str(path)))
    seconds, watts = np.array(samples).T
    seconds = seconds - seconds[0]
    last_sample = seconds[-1] - seconds[-2] if len(seconds) > 1 else 1.0
    return Trace(seconds, watts, float(seconds[-1] + last_sample))


def demand(trace: Trace, offsets: ArrayLike, at: float, speed: float = 1.0) -> NDArray[np.float64]:
    """The watts wanted `at` seconds into the play, by GPUs that each start that many seconds into the trace."""
    positions = (np.asarray(offsets, dtype=np.float64) + at * speed) % trace.period
    return trace.watts[np.searchsorted(trace.seconds, positions, side="right") - 1]


def _samples(rows: "csv.DictReader[str]", file: str) -> list[tuple[float, float]]:
    columns = rows.fieldnames or ()
    column = next((name for name in _WATTS_COLUMNS if name in columns), None)
    if column is None or "seconds" not in columns:
        expected = f"expected the columns seconds and one of {', '.join(_WATTS_COLUMNS)}"
        raise refusal("bad-trace", f"the trace's header is {','.join(columns)!r}; {expected}", Origin(file, 1))
    samples: list[tuple[float, float]] = []
    for row in rows:
        try:
            seconds, watts = float(row["seconds"]), float(row[column])
        except (TypeError, ValueError):
            seconds = watts = np.nan
        if not (0 <= watts < np.inf and (samples[-1][0] if samples else -np.inf) < seconds < np.inf):
            found = f"seconds is {row['seconds']!r} and {column} is {row[column]!r}"
            expected = "expected rising seconds, and watts of zero or more"
            raise refusal("bad-trace", f"{found}; {expected}", Origin(file, rows.line_num))
        samples.append((seconds, watts))
    return samples
