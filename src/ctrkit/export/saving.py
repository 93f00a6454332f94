"""An export takes the place of its file only once its scores have been checked."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ctrkit._runtime.files import replacing, stand_in
from ctrkit._runtime.locations import Location, Remote
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DataError
from ctrkit.evaluation.metrics import Predictions, measure_targets
from ctrkit.export.agreement import check_agreement
from ctrkit.export.assembly import write_onnx
from ctrkit.inference.exports import data_files
from ctrkit.inference.feeding import Feeder
from ctrkit.inference.session import Session
from ctrkit.io.source import Source


def save_checked(
    ensemble: Ensemble, path: Location, quantise: bool, external: bool, valid: Any
) -> dict[str, Any]:
    if not isinstance(path, Remote):
        return _save(ensemble, path, quantise, external, valid)
    pattern = re.escape(path.name) + r"\.[0-9a-f]{8}\.data"
    outdated = [other for other in path.parent.listing() if re.fullmatch(pattern, other.name)]
    with stand_in(path) as copy:
        result = _save(ensemble, copy, quantise, external, valid)
        written = {path.with_name(file.name): file for file in map(Path, result["files"])}
        for target, file in reversed(written.items()):  # the graph last, once its data is there
            target.upload(file)
    for data in outdated:
        data.unlink(missing_ok=True)
    return result | {"files": list(map(str, written))}


def _save(
    ensemble: Ensemble, path: Path, quantise: bool, external: bool, valid: Any
) -> dict[str, Any]:
    outdated, beside = data_files(path), set[Path]()
    try:
        with replacing(path) as scratch:
            beside = write_onnx(ensemble, scratch, path.name, quantise=quantise, external=external)
            difference = check_agreement(ensemble, scratch, quantise)
            aucs = {} if valid is None else _aucs(ensemble, scratch, valid)
    except BaseException:
        _remove(beside)
        raise
    _remove(outdated)
    written = [path, *beside]
    size = sum(file.stat().st_size for file in written)
    return {
        "files": list(map(str, written)),
        "bytes": size,
        "largest_difference": difference,
    } | aucs


def _remove(files: set[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)


def _aucs(ensemble: Ensemble, path: Path, valid: Any) -> dict[str, float | None]:
    encoder, session = ensemble.encoder, Session(path, threads=0)
    parser, feeder = encoder.parser(labelled=True), Feeder(session.layout)
    unlabelled, parts = encoder.parser(labelled=False), []
    for block, rows in parser.read_blocks(Source(valid, encoder.schema.expected())):
        exported = [session.run(fed)[0] for fed in feeder.pieces({}, block.batch.to_pylist())]
        scores = ensemble.probabilities(unlabelled(block))  # at the fixed slot, like the export
        parts.append([Predictions.of(rows, each) for each in (scores, np.concatenate(exported))])
    if not parts:
        raise DataError("there are no rows to evaluate")
    each = map(Predictions.concatenate, zip(*parts, strict=True))
    model, export = (measure_targets(found, encoder.schema.targets)["auc"] for found in each)
    return {"model_auc": model, "auc": export}
