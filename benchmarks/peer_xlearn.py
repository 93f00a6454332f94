"""One xLearn run, from its own format to a model file. Prints one JSON object."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("USER", "benchmark")  # xLearn aborts without it

import xlearn

name, path, size, epochs = sys.argv[1:]
model = {"lr": xlearn.create_linear, "fm": xlearn.create_fm, "ffm": xlearn.create_ffm}[name]()
model.setTrain(path)
model.setQuiet()
Path(f"{path}.bin").unlink(missing_ok=True)  # its cache of an earlier run
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    started = time.perf_counter()
    settings = {"task": "binary", "k": int(size), "epoch": int(epochs), "nthread": os.cpu_count()}
    model.fit(settings, "model.bin")
    print("\n" + json.dumps({"seconds": time.perf_counter() - started}))
