"""Results on standard output, as text or as one JSON object."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ctrkit._runtime.reporter import METRICS, number, printable

_NOT_DOWNSAMPLED = "the rows as given"  # a released value of the JSON key `population`


def show(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(result) if as_json else text)


def describe_metrics(metrics: Mapping[str, Any], what: str = "rows") -> str:
    if "rows" not in metrics:
        return f"No {what} were measured."
    if "targets" in metrics:
        return _for_each_target(metrics, partial(describe_metrics, what=what))
    lines = [f"  {title:<20}{number(metrics[name])}" for name, title in METRICS.items()]
    if "groups" in metrics:
        groups = f"over {metrics['groups']:,} groups with both classes"
        lines.append(f"  {'GAUC':<20}{number(metrics['grouped_auc'])} {groups}")
    population = "" if metrics["population"] == _NOT_DOWNSAMPLED else f" ({metrics['population']})"
    return "\n".join([f"On {metrics['rows']:,} {what}{population}:", *lines])


def _for_each_target(result: Mapping[str, Any], describe: Callable[[Any], str]) -> str:
    return "\n\n".join(
        f"{printable(name)}\n{describe({'population': result['population']} | (metrics or {}))}"
        for name, metrics in result["targets"].items()
    )


def describe_evaluation(result: Mapping[str, Any]) -> str:
    if "targets" in result:
        return _for_each_target(result, describe_evaluation)
    lines = [describe_metrics(result)]
    layout = "  {:<24}{:>12}{:>12}{:>11}{:>10}{:>20}"
    for column, slices in result.get("slices", {}).items():
        titles = "rows", "click rate", "AUC", "log loss", "predicted / actual"
        lines += ["", layout.format(printable(column), *titles)]
        for part in slices:
            value, rows = printable(part["value"])[:24], f"{part['rows']:,}"
            figures = (part[name] for name in ("click_rate", "auc", "logloss", "calibration"))
            lines.append(layout.format(value, rows, *map(number, figures)))
    if against := result.get("against"):
        lines += ["", *_against(against), f"This model is {against['verdict']}."]
    return "\n".join(lines)


def _against(against: Mapping[str, Any]) -> list[str]:
    layout = "  {:<14}{:>10}{:>11}{:>12}  {}"
    lines = [layout.format("", "baseline", "candidate", "difference", "95% interval")]
    for name, title in (("auc", "AUC"), ("grouped_auc", "GAUC"), ("logloss", "log loss")):
        if metric := against.get(name):
            values = (f"{metric[model]:.5f}" for model in ("baseline", "candidate"))
            interval = "{:+.5f} to {:+.5f}".format(*metric["interval"])
            lines.append(layout.format(title, *values, f"{metric['difference']:+.5f}", interval))
    return lines


def describe_explanation(result: Mapping[str, Any]) -> str:
    lines = [
        f"Feature importance: each column's mean effect on the logit, on {result['rows']:,} rows:"
    ]
    lines += [
        f"  {column['importance']:.4f}  {column['share']:>6.1%}  {printable(column['column'])}"
        for column in result["importance"]
    ]
    lines += ["The strongest pairwise interactions:"] * bool(result["pairs"])
    for pair in result["pairs"]:
        lines.append(f"  {pair['strength']:.4f}  {' * '.join(map(printable, pair['columns']))}")
    return "\n".join(lines)


def describe_update(record: Mapping[str, Any]) -> str:
    table = "The model has {table_rows:,} embeddings: {admitted:,} added, {expired:,} evicted."
    lines = [describe_metrics(record, "new rows, before learning them"), table.format(**record)]
    if skipped := record.get("skipped"):
        lines.append(f"Skipped {skipped:,} rows that the model had already learned.")
    return "\n".join(lines)


def describe_comparison(results: list[dict[str, Any]]) -> str:
    layout = "{:<10}{:>9}  {:<18}{:>9}{:>9}{:>13}"
    lines = [layout.format("model", "AUC", "95% interval", "log loss", "seconds", "parameters")]
    for result in results:
        interval = " to ".join(map(number, result["auc_interval"] or ()))
        quality = number(result["auc"]), interval, number(result["logloss"])
        cost = f"{result['seconds']:.1f}", f"{result['weights']:,}"
        lines.append(layout.format(result["model"], *quality, *cost))
    return "\n".join(lines)


def describe_export(result: Mapping[str, Any], quantised: bool) -> str:
    if "vectors" in result:
        return f"Wrote {result['vectors']:,} embeddings."
    lines = [f"Wrote {' and '.join(result['files'])}: {result['bytes'] / 1e6:.1f} MB."]
    lines.append(f"On synthetic rows it is within {result['largest_difference']:.1e} of the model.")
    if "auc" in result:
        lines.append(f"AUC {number(result['auc'])}; the model's is {number(result['model_auc'])}.")
    elif quantised:
        lines.append("Give --valid to measure what quantising costs in AUC.")
    return "\n".join(lines)
