"""How far an hour's scores and features are from those of the day before it."""

from hourscore import hours
from hourscore.ledger import Ledger, Record
from model_registry.profile import distance, merge_summaries

BASELINE_HOURS = 24
FEATURES_KEPT = 5
FEWEST_ROWS = 100
"""With fewer, chance alone would look like drift."""


def measure_drift(ledger: Ledger, record: Record) -> dict[str, float]:
    earlier = (ledger.attempts(record.hour - back * hours.HOUR) for back in range(1, BASELINE_HOURS + 1))
    landed = [own[-1] for attempts in earlier if (own := [each for each in attempts if each.landed and each.scores])]
    if min(record.rows_scored or 0, sum(each.rows_scored or 0 for each in landed)) < FEWEST_ROWS:
        return {}
    moves = {}
    for kind in ("features", "scores"):
        baseline = merge_summaries([(each.rows_scored or 0, getattr(each, kind)) for each in landed])
        found = {
            name: distance(each, baseline[name]) for name, each in getattr(record, kind).items() if name in baseline
        }
        moves[kind] = sorted(((name, far) for name, far in found.items() if far is not None), key=lambda each: -each[1])
    return dict(moves["features"][:FEATURES_KEPT] + moves["scores"])
