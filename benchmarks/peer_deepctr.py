"""The reference job in DeepCTR-Torch, encoded with pandas. Prints one JSON object."""

import argparse
import json
import math
import sys
import time
import types
from functools import partial

import numpy as np
import pandas as pd
import torch
from harness import REFERENCE, median_seconds
from sklearn.metrics import roc_auc_score

# On import, the library would ask PyPI for its latest version.
sys.modules["deepctr_torch.utils"] = types.SimpleNamespace(check_version=lambda version: None)

from deepctr_torch import models  # noqa: E402
from deepctr_torch.inputs import DenseFeat, SparseFeat  # noqa: E402

HIDDEN = {"dnn_hidden_units": tuple(map(int, REFERENCE["hidden"].split(",")))}
MODELS = {
    "lr": lambda x: models.WDL(x, [], dnn_hidden_units=()),
    "fm": lambda x: models.DeepFM(x, x, dnn_hidden_units=()),
    "dnn": lambda x: models.WDL([], x, **HIDDEN),
    "widedeep": lambda x: models.WDL(x, x, **HIDDEN),
    "deepfm": lambda x: models.DeepFM(x, x, **HIDDEN),
    "nfm": lambda x: models.NFM(x, x, **HIDDEN),
    "afm": lambda x: models.AFM(x, [f for f in x if isinstance(f, SparseFeat)], attention_factor=8),
    "dcn": lambda x: models.DCN(x, x, cross_num=2, **HIDDEN),
    "dcnv2": lambda x: models.DCN(x, x, cross_num=2, cross_parameterization="matrix", **HIDDEN),
    "dcnv2-mix": lambda x: models.DCNMix(x, x, cross_num=2, low_rank=32, num_experts=4, **HIDDEN),
    "xdeepfm": lambda x: models.xDeepFM(
        x, x, cin_layer_size=(32, 32), cin_split_half=False, cin_activation="linear", **HIDDEN
    ),
    "autoint": lambda x: models.AutoInt(x, x, att_layer_num=3, att_head_num=3, **HIDDEN),
    "ipnn": lambda x: models.PNN(x, **HIDDEN),
    "opnn": lambda x: models.PNN(x, use_inner=False, use_outter=True, **HIDDEN),
    "fibinet": lambda x: models.FiBiNET(x, x, **HIDDEN),
}


def encode(train: pd.DataFrame, valid: pd.DataFrame) -> tuple[list, dict, dict]:
    features, inputs, valid_inputs = [], {}, {}
    for name in train.columns.drop("label"):
        if pd.api.types.is_numeric_dtype(train[name]):
            features.append(DenseFeat(name, 1))
            for frame, encoded in ((train, inputs), (valid, valid_inputs)):
                encoded[name] = np.log1p(frame[name].fillna(0).clip(lower=0).to_numpy("float32"))
        else:
            codes, values = pd.factorize(train[name])
            features.append(SparseFeat(name, len(values) + 1, REFERENCE["embedding_dim"]))
            inputs[name], valid_inputs[name] = codes + 1, values.get_indexer(valid[name]) + 1
    return features, inputs, valid_inputs


def scoring_speed(model, inputs: dict, batch: int) -> dict[str, float]:
    """From encoded rows. Few rows skip its slow `predict`, and go straight through the module."""
    first = {name: values[:200_000] for name, values in inputs.items()}
    started = time.perf_counter()
    rate = len(model.predict(first, batch)) / (time.perf_counter() - started)
    rows = torch.tensor(np.column_stack([first[name] for name in model.feature_index])).float()
    with torch.no_grad():
        one, hundred = (
            median_seconds([partial(model, rows[at : at + size]) for at in range(0, 50_000, 100)])
            for size in (1, 100)
        )
    return {"rows_per_second": rate, "one": one, "hundred": hundred}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("valid", nargs="?")
    parser.add_argument("--model", default="deepfm", choices=MODELS)
    parser.add_argument("--seconds", type=float, help="time part of the epoch, and do not validate")
    parser.add_argument("--score", action="store_true", help="time scoring instead of training")
    args = parser.parse_args()
    engine = "pyarrow" if args.seconds or args.score else "c"
    train = pd.read_csv(args.train, sep="\t", engine=engine)
    valid = pd.read_csv(args.valid, sep="\t") if args.valid else train[:0]
    features, inputs, valid_inputs = encode(train, valid)
    labels, batch = train["label"].to_numpy("float32"), REFERENCE["batch_size"]
    model = MODELS[args.model](features)
    model.compile("adam", "binary_crossentropy")

    def rows_per_second(rows: int) -> float:
        first = {name: values[:rows] for name, values in inputs.items()}
        started = time.perf_counter()
        model.fit(first, labels[:rows], batch_size=batch, verbose=0)
        return len(labels[:rows]) / (time.perf_counter() - started)

    if args.score:
        print(json.dumps(scoring_speed(model, inputs, batch)))
    elif args.seconds:
        steps = math.ceil(args.seconds * max(rows_per_second(batch) for _ in range(2)) / batch)
        print(json.dumps({"rows_per_second": rows_per_second(steps * batch)}))
    else:
        rate = rows_per_second(len(labels))
        auc = roc_auc_score(valid["label"], model.predict(valid_inputs, batch))
        print(json.dumps({"rows_per_second": rate, "auc": auc}))


if __name__ == "__main__":
    main()
