"""Every model's training speed, beside DeepCTR-Torch where it has one. See docs/benchmarks.md."""

import argparse
from pathlib import Path

from harness import HERE, REFERENCE, header, row, run

from ctrkit._runtime.reporter import Reporter
from ctrkit.settings import make_settings
from ctrkit.training.fitting import new_trainer
from ctrkit.training.job import open_job
from ctrkit.training.loop import Run
from ctrkit.training.presets import with_options

# Each with the settings that peer_deepctr.py gives its twin.
SHARED = {
    "lr": {},
    "fm": {},
    "afm": {"attention_dim": 8},
    "nfm": {},
    "dnn": {},
    "widedeep": {},
    "deepfm": {},
    "dcn": {"cross_layers": 2},
    "dcnv2": {"cross_layers": 2},
    "dcnv2-mix": {"model": "dcnv2", "cross_layers": 2, "rank": 32, "experts": 4},
    "xdeepfm": {"cin": "32,32"},
    "ipnn": {},
    "opnn": {},
    "autoint": {"attention_layers": 3, "heads": 3, "head_dim": 3},
    "fibinet": {"bilinear": "pair"},
}
OURS_ALONE = {
    "ffm": {"embedding_dim": 4},
    "fwfm": {},
    "masknet": {},
    "dlrm": {},
    "finalmlp": {},
    "fcn": {"embedding_dim": 10},
}
JOB = REFERENCE | {"label": "label", "preset": "plain", "min_count": 1, "early_stopping": False}
JOB["device"] = "cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="to time each model for")
    parser.add_argument("--models", nargs="*", default=SHARED | OURS_ALONE)
    args = parser.parse_args()
    header("Model", "Rows/s", "DeepCTR-Torch", "Ratio")
    with open_job(args.train, None, make_settings(JOB), Reporter(quiet=True)) as job:
        train = job.dataset.train
        for name in args.models:
            given = JOB | {"model": name} | (SHARED | OURS_ALONE)[name]
            plan = job.plan(with_options(make_settings(given)))
            trainer = new_trainer(job, plan, job.encoders(plan).validating, job.dataset.train)
            loop = trainer.loop(trainer.new_network(plan), plan, trainer.rng)
            step = plan.batch_size / train.rows
            loop.run(Run(step / 2), train)  # compiles the kernels
            loop.run(trial := Run(1.5 * step), train)
            epochs = min(args.seconds * trial.rows / trial.seconds / train.rows, 1)
            loop.run(timed := Run(epochs), train)
            rate, beside = timed.rows / timed.seconds, ("", "")
            if name in SHARED:
                options = "--model", name, "--seconds", args.seconds
                peer = run(HERE / "peer_deepctr.py", args.train, *options)["rows_per_second"]
                beside = f"{peer:,.0f}", f"{rate / peer:.1f}x"
            row(name, f"{rate:,.0f}", *beside)


if __name__ == "__main__":
    main()
