"""The reference job's data in the formats of other tools."""

from pathlib import Path

import numpy as np
import polars as pl


def write_xlearn(source: Path, target: Path, with_fields: bool) -> int:
    """Every column as a category, numbers in logarithmic buckets."""
    frame = pl.read_csv(source, separator="\t", infer_schema=False)
    cells, first = [frame["label"]], 0
    for field, name in enumerate(frame.columns[1:]):
        values = frame[name].fill_null("")
        if name.startswith("I"):
            numbers = values.cast(pl.Float64, strict=False).clip(0).log1p().fill_null(-1)
            values = pl.Series(np.sign(numbers) * np.floor(numbers**2))
        index = values.rank("dense").cast(pl.Int64) + first
        first = index.max()
        prefix = f"{field}:" if with_fields else ""
        cells.append((prefix + index.cast(pl.String) + ":1").alias(name))
    pl.DataFrame(cells).write_csv(target, separator=" ", include_header=False)
    return len(frame)


def write_vowpal_wabbit(source: Path, target: Path) -> None:
    frame = pl.scan_csv(source, separator="\t", infer_schema=False)
    names = frame.collect_schema().names()[1:]
    cells = [name + (":" if name.startswith("I") else "=") + pl.col(name) for name in names]
    label = pl.col("label").replace("0", "-1") + " |"
    line = pl.concat_str([label, *cells], separator=" ", ignore_nulls=True)
    frame.select(line).sink_csv(target, include_header=False, quote_style="never")


def write_slots(source: Path, target: Path) -> None:
    frame = pl.scan_csv(source, separator="\t", infer_schema=False)
    label, *names = frame.collect_schema().names()
    dense = [pl.col(name).cast(pl.Float64).fill_null(0) / 8 for name in names if name[0] == "I"]
    cells = ["click:" + pl.col(label), *("dense:" + value.cast(pl.String) for value in dense)]
    cells += [f"{name[1:]}:" + pl.col(name) for name in names if name[0] == "C"]
    line = pl.concat_str(cells, separator=" ", ignore_nulls=True)
    frame.select(line).sink_csv(target, include_header=False, quote_style="never")
