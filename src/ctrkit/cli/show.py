"""Results on standard output, as text or as one JSON object."""

import json
from collections.abc import Mapping
from typing import Any

from ctrkit.reporter import METRICS, number


def show(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(result) if as_json else text)


def describe_metrics(metrics: Mapping[str, Any], what: str = "rows") -> str:
    if "rows" not in metrics:
        return "No rows were validated."
    lines = [f"  {title:<20}{number(metrics[name])}" for name, title in METRICS.items()]
    return "\n".join([f"On {metrics['rows']:,} {what}:", *lines])


def describe_comparison(results: list[dict[str, Any]]) -> str:
    layout = "{:<10}{:>9}  {:<18}{:>9}{:>9}{:>13}"
    lines = [layout.format("model", "AUC", "95% interval", "log loss", "seconds", "weights")]
    for result in results:
        interval = " to ".join(map(number, result["auc_interval"] or ()))
        quality = number(result["auc"]), interval, number(result["logloss"])
        cost = f"{result['seconds']:.1f}", f"{result['weights']:,}"
        lines.append(layout.format(result["model"], *quality, *cost))
    return "\n".join(lines)


def describe_export(result: Mapping[str, Any], quantised: bool) -> str:
    if "vectors" in result:
        return f"Wrote {result['vectors']:,} vectors."
    lines = [f"Wrote {' and '.join(result['files'])}: {result['bytes'] / 1e6:.1f} MB."]
    lines.append(f"On made-up rows it is within {result['largest_difference']:.1e} of the model.")
    if "auc" in result:
        lines.append(f"AUC {number(result['auc'])}; the model's is {number(result['model_auc'])}.")
    elif quantised:
        lines.append("Give --valid to measure what quantising costs in AUC.")
    return "\n".join(lines)
