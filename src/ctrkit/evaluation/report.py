"""One HTML page about a model on a log. It runs no script and fetches nothing."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from ctrkit._runtime.files import replacing
from ctrkit._runtime.locations import Location
from ctrkit._runtime.reporter import number
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DataError
from ctrkit.evaluation.drift import drift
from ctrkit.evaluation.evaluation import evaluate
from ctrkit.evaluation.explanation import overview
from ctrkit.evaluation.logs import Labelled
from ctrkit.evaluation.metrics import Ranking
from ctrkit.evaluation.plots import figures, lift
from ctrkit.evaluation.uncertainty import auc_interval
from ctrkit.features.encoder import Encoder
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.rows import LABEL, Rows
from ctrkit.features.sampling import Reservoir
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary

_SLICED_COLUMNS, _MOST_VALUES = 3, 12


def write_report(
    ensemble: Ensemble,
    log: Labelled,
    path: Location,
    by: Sequence[str],
    group: str | None,
    target: int,
) -> dict[str, Any]:
    """Returns the page's figures as plain values."""
    encoder, sample = ensemble.encoder, Reservoir()

    def draw(rows: Rows) -> None:
        sample.add(rows, np.where(rows[LABEL] > 0, log.negative_rate, 1))

    result, predictions = evaluate(ensemble, log, by or _worth_slicing(encoder), group, look=draw)
    label, scored = encoder.schema.targets[target], predictions.target(target)[0]
    if not len(scored.labels):
        raise DataError(f"no row has the label {label!r}")
    if "targets" in result:
        result = result["targets"][label] | {"population": result["population"]}
    explained, ranking = overview(ensemble, sample.rows, target), Ranking.of(*scored)
    result |= {"importance": explained["importance"], "pairs": explained["pairs"]}
    result["drift"] = drift(encoder.schema, encoder.usual, sample.rows)
    drawn = figures(ranking, result["rows"], ensemble.summary, label)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": number, "percent": _percent, "count": "{:,}".format}
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(
        result,
        data=log.name,
        label=label,
        is_downsampled=log.negative_rate < 1,
        model=ensemble.plan.model,
        summary=ensemble.summary,
        click_rate=ranking.clicks.sum() / (ranking.clicks + ranking.others).sum(),
        auc_interval=auc_interval(*scored),
        top_lift=lift(ranking, 0.1) if ranking.clicks.any() else None,
        figures={key: b64encode(svg.encode()).decode() for key, svg in drawn.items()},
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return result


def _worth_slicing(encoder: Encoder) -> list[str]:
    """The time, and the first few categories that have only a few values."""
    schema = encoder.schema
    few = [
        column.name
        for column in schema.inputs
        if kind_of(column).is_categorical
        and isinstance(coder := encoder.coders[column.vocabulary], Vocabulary)
        and 1 < len(coder) - FIRST_CODE <= _MOST_VALUES
    ]
    timed = [c.name for c in schema.features if c.name == schema.time and kind_of(c).is_time]
    return timed + few[:_SLICED_COLUMNS]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}" if share >= 0.01 or not share else f"{share:.2%}"
