"""The report's figures, as SVG. No text of the user's goes into one."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ctrkit.evaluation.metrics import Ranking
from ctrkit.evaluation.uncertainty import Z_95

_INK, _FAINT = "#1f6fb2", "#9aa3ad"
_POINTS = np.linspace(0, 1, 201)
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.3g}%")
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eceff2",
    "font.size": 10,
    "svg.hashsalt": "ctrkit",
    "text.usetex": False,
}


def figures(ranking: Ranking, rows: int, summary: Mapping[str, Any], label: str) -> dict[str, str]:
    drawings: dict[str, tuple[Any, ...]] = {"calibration": (_calibration, ranking, rows)}
    if ranking.clicks.any() and ranking.others.any():
        drawings |= {"roc": (_roc, ranking), "lift": (_lift, ranking)}

    def losses(checks: Sequence[Any]) -> list[float]:
        each = (check.get("targets", {}).get(label, check) for check in checks)
        return [metrics["logloss"] if metrics else np.nan for metrics in each]

    if history := summary["history"]:
        drawings["learning"] = _curve, [c["epoch"] for c in history], losses(history), "Epoch"
    if updates := summary["updates"]:
        drawings["updates"] = _curve, range(1, len(updates) + 1), losses(updates), "Update"
    with matplotlib.rc_context(_STYLE):
        return {name: _svg(*drawing) for name, drawing in drawings.items()}


def _svg(draw: Any, *arguments: Any) -> str:
    figure, text = Figure(figsize=(4.4, 3.1), layout="constrained"), io.StringIO()
    draw(figure.subplots(), *arguments)
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()


def _calibration(axes: Axes, ranking: Ranking, rows: int) -> None:
    weights, predicted, actual = ranking.bins(10)
    errors = Z_95 * np.sqrt(actual * (1 - actual) / (rows * weights / weights.sum()))
    ends = 0, 1.08 * max(predicted.max(), actual.max())
    axes.plot(ends, ends, "--", color=_FAINT)
    axes.errorbar(predicted, actual, errors, fmt="o-", color=_INK, markersize=4)
    _in_percent(axes, "Predicted click rate", "Actual click rate")


def _roc(axes: Axes, ranking: Ranking) -> None:
    others, clicks = _from_the_top(ranking.others), _from_the_top(ranking.clicks)
    axes.plot((0, 1), (0, 1), "--", color=_FAINT)
    axes.plot([0, *_POINTS], [0, *np.interp(_POINTS, others, clicks)], color=_INK)
    _in_percent(axes, "Non-clicks above the threshold", "Clicks above the threshold")


def _lift(axes: Axes, ranking: Ranking) -> None:
    shares = _POINTS[2:]
    axes.axhline(1, linestyle="--", color=_FAINT)
    axes.plot(shares, lift(ranking, shares), color=_INK)
    axes.set(xlabel="Best-scored share of rows", ylabel="Click rate over the average", ylim=0)
    axes.xaxis.set_major_formatter(_PERCENT)


def _curve(axes: Axes, steps: Sequence[float], losses: Sequence[float], unit: str) -> None:
    axes.plot(steps, losses, "o-", color=_INK, markersize=4)
    axes.set(xlabel=unit, ylabel="Log loss")
    axes.locator_params(axis="x", integer=True)


def lift(ranking: Ranking, shares: Any) -> Any:
    rows = _from_the_top(ranking.clicks + ranking.others)
    return np.interp(shares, rows, _from_the_top(ranking.clicks)) / shares


def _from_the_top(weights: np.ndarray) -> np.ndarray:
    return np.append(0, weights[::-1].cumsum() / weights.sum())


def _in_percent(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, xlim=0, ylim=0)
    axes.xaxis.set_major_formatter(_PERCENT)
    axes.yaxis.set_major_formatter(_PERCENT)
