"""din, mmoe and esmm beside DeepCTR-Torch's, at the same sizes. See docs/benchmarks.md."""

import argparse
import io
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from harness import header, row
from peer_deepctr import models
from sklearn.metrics import roc_auc_score

import ctrkit

from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat  # isort: skip

SIZES = {"embedding_dim": 8, "hidden": (256, 128), "batch_size": 256}
LONGEST, MOST_EPOCHS, PATIENCE = 20, 10, 2
Case = tuple[str, str, pd.DataFrame, list[str]]


def cases(folder: Path) -> Iterator[Case]:
    """Each is in the order of its split: eight tenths, then validation, then test."""
    events = pd.read_csv(folder / "ml-100k/events.csv.gz", dtype=str, keep_default_na=False)
    events = events.astype({"liked": int, "loved": int, "age": int})
    events = events.drop(columns=["title", "release"])
    yield "ml-100k", "din", events.drop(columns="loved"), ["liked"]
    for model in ("mmoe", "esmm"):
        yield "ml-100k", model, events.drop(columns="liked_before"), ["liked", "loved"]
    census = pd.read_csv(folder / "raw/census-income.test.gz", header=None, skipinitialspace=True)
    rich, single = census.pop(41).str.contains("+", regex=False), census.pop(7) == "Never married"
    census = census.drop(columns=24).astype({2: str, 3: str}).add_prefix("c").fillna("none")
    yield "census", "mmoe", census.assign(rich=rich * 1, single=single * 1), ["rich", "single"]
    both = (rich & single) * 1
    yield "census", "esmm", census.assign(single=single * 1, both=both), ["single", "both"]


def encode(log: pd.DataFrame, known: int) -> tuple[list, dict[str, np.ndarray]]:
    features, inputs, dim = [], {}, SIZES["embedding_dim"]
    vocabularies = {}
    if "timestamp" in log:
        times = pd.to_datetime(log["timestamp"]).dt
        calendar = {"hour": times.hour.astype(str), "weekday": times.day_name()}
        log = log.drop(columns="timestamp").assign(**calendar)
    for name, values in log.items():
        if pd.api.types.is_numeric_dtype(values):
            logs = np.log1p(values.clip(lower=0).to_numpy("float32"))
            inputs[name] = (logs - logs[:known].mean()) / logs[:known].std()
            features.append(DenseFeat(name, 1))
        elif name in ("genres", "liked_before"):
            lists, is_history = values.str.split("|"), name == "liked_before"
            words = vocabularies["movie_id"] if is_history else pd.Index(lists.explode().unique())
            longest = LONGEST if is_history else lists.str.len().max()
            codes = [words.get_indexer([w for w in own if w]) + 1 for own in lists]
            own_name = "hist_movie_id" if is_history else name
            inputs[own_name] = np.array([np.pad(own, (0, longest - len(own))) for own in codes])
            item = SparseFeat(
                own_name, len(words) + 1, dim, embedding_name=own_name.removeprefix("hist_")
            )
            features.append(
                VarLenSparseFeat(item, longest, length_name="length" if is_history else None)
            )
            if is_history:
                inputs["length"] = np.array(list(map(len, codes)))
        else:
            vocabularies[name] = pd.Index(values[:known].unique())
            inputs[name] = vocabularies[name].get_indexer(values) + 1
            features.append(SparseFeat(name, len(vocabularies[name]) + 1, dim))
    return features, inputs


def peer(name: str, log: pd.DataFrame, labels: list[str], spans: list[slice], seed: int) -> tuple:
    """Test AUCs at the epoch that validated best, and rows/s."""
    features, inputs = encode(log.drop(columns=labels), spans[0].stop)
    if name == "din":
        model = models.DIN(
            features, ["movie_id"], att_hidden_size=(32,), att_activation="relu", seed=seed
        )
    else:
        model = (
            models.MMOE(features, gate_dnn_hidden_units=(), seed=seed)
            if name == "mmoe"
            else models.ESMM(features, seed=seed)
        )
    model.compile("adam", "binary_crossentropy" if name == "din" else ["binary_crossentropy"] * 2)
    truth = log[labels].to_numpy("float32", copy=True)
    train, *held_out = (({k: v[span] for k, v in inputs.items()}, truth[span]) for span in spans)
    checks, seconds = [], 0.0
    while len(checks) < min(
        MOST_EPOCHS, 1 + PATIENCE + (checks.index(max(checks)) if checks else 0)
    ):
        started = time.perf_counter()
        with redirect_stdout(io.StringIO()):
            model.fit(*train, batch_size=SIZES["batch_size"], verbose=0)
        seconds += time.perf_counter() - started
        valid, test = ([*map(roc_auc_score, y.T, model.predict(x, 4096).T)] for x, y in held_out)
        checks.append((mean(valid), test))
    return max(checks)[1], len(checks) * spans[0].stop / seconds


def ours(name: str, log: pd.DataFrame, labels: list[str], spans: list[slice], **settings) -> tuple:
    train, valid, test = (log[span] for span in spans)
    histories = "liked_before:movie_id" if name == "din" else None
    model = ctrkit.train(
        train, valid=valid, label=labels, model=name, histories=histories, quiet=True, **settings
    )
    result = model.evaluate(test)
    return [own["auc"] for own in result.get("targets", {"": result}).values()], model.summary[
        "rows_per_second"
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    header("Data", "Model", "DeepCTR-Torch", "`plain`", "`auto`", "Its rows/s", "`plain` rows/s")
    for data, name, log, labels in cases(args.folder):
        cuts = [len(log) * tenths // 10 for tenths in (0, 8, 9, 10)]
        case = name, log, labels, list(map(slice, cuts, cuts[1:]))
        ours(
            name, log[:3000], labels, [slice(None)] * 3, preset="plain", epochs=1, **SIZES
        )  # compiles
        theirs, their_rate = peer(*case, args.seed)
        plain, rate = ours(*case, preset="plain", seed=args.seed, **SIZES)
        auto, _ = ours(*case, seed=args.seed)
        aucs = (", ".join(f"{auc:.4f}" for auc in own) for own in (theirs, plain, auto))
        row(
            data,
            f"`{name}`",
            *aucs,
            f"{their_rate:,.0f}",
            f"{rate:,.0f} ({rate / their_rate:.1f}x)",
        )


if __name__ == "__main__":
    main()
