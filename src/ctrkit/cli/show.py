"""Results on standard output, as text or as one JSON object."""

import json
from collections.abc import Mapping
from typing import Any

from ctrkit.reporter import number

_METRICS = {
    "auc": "AUC",
    "logloss": "log loss",
    "normalized_entropy": "normalized entropy",
    "calibration": "predicted / actual",
}


def show(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(result) if as_json else text)


def describe_metrics(metrics: Mapping[str, Any], what: str = "rows") -> str:
    if "rows" not in metrics:
        return "No rows were validated."
    lines = [f"  {title:<20}{number(metrics[name])}" for name, title in _METRICS.items()]
    return "\n".join([f"On {metrics['rows']:,} {what}:", *lines])
