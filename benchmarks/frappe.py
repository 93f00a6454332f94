"""Test AUC on Frappe_x1 beside the BARS leaderboard's. See docs/benchmarks.md."""

import argparse
from contextlib import nullcontext
from pathlib import Path

import torch
from harness import HERE, header, row
from torch.utils._python_dispatch import TorchDispatchMode

import ctrkit
from ctrkit.embedding.devices import choose_device, has_bf16

PUBLISHED = {
    "lr": 0.9356, "fm": 0.9671, "ffm": 0.9786, "fwfm": 0.9776, "afm": 0.9697, "nfm": 0.9804,
    "dnn": 0.9833, "widedeep": 0.9841, "deepfm": 0.9842, "dcn": 0.9839, "dcnv2": 0.9845,
    "xdeepfm": 0.9845, "ipnn": 0.9841, "autoint": 0.9831, "fibinet": 0.9832, "masknet": 0.9837,
    "dlrm": 0.9840, "finalmlp": 0.9861,
}  # fmt: skip
SETTINGS = HERE / "settings" / "frappe"


class Bf16ThroughFp32(TorchDispatchMode):
    """What bf16 hardware computes (bf16 in and out, fp32 sums), without torch's slow fallback."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        is_product = function in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
        if is_product and arguments[0].dtype == torch.bfloat16:
            return function(*(matrix.float() for matrix in arguments)).bfloat16()
        return function(*arguments, **keywords or {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with train.csv.gz, valid.csv.gz and test.csv.gz")
    parser.add_argument("models", nargs="*", default=sorted(f.stem for f in SETTINGS.iterdir()))
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    train, valid, test = (args.folder / f"{name}.csv.gz" for name in ("train", "valid", "test"))
    emulated = args.precision == "bf16" and not has_bf16(choose_device(args.device))
    header("Model", "Validation AUC", "Test AUC", "Published", "Difference", "Seconds")
    for name in args.models:
        settings = {"config": SETTINGS / f"{name}.toml", "precision": args.precision}
        settings["device"] = args.device
        with Bf16ThroughFp32() if emulated else nullcontext():
            model = ctrkit.train(train, valid=valid, label="label", quiet=True, **settings)
        auc, published = model.evaluate(test)["auc"], PUBLISHED.get(name)
        comparison = (f"{published:.4f}", f"{auc - published:+.4f}") if published else ("", "")
        seconds = model.summary["seconds"]["total"]
        row(name, f"{model.summary['auc']:.4f}", f"{auc:.4f}", *comparison, f"{seconds:.0f}")


if __name__ == "__main__":
    main()
