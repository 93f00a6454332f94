"""Queries, streams, partition folders and empty parts."""

import gzip
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import ctrkit
from ctrkit import DataError, SettingsError
from tests.conftest import click_log, train

LOG = click_log()
TABLE = pa.Table.from_pandas(LOG)
FRAMES = [LOG[:700], LOG[700:701], LOG[701:701], LOG[701:]]
FORMS = {
    "reader": lambda: TABLE.to_reader(300),
    "dataset": lambda: ds.dataset(TABLE),
    "scanner": lambda: ds.dataset(TABLE).scanner(),
    "relation": lambda: duckdb.from_arrow(TABLE),
    "frames": lambda: iter(FRAMES),
    "list of frames": lambda: FRAMES,
    "batches": lambda: iter(TABLE.to_batches(300)),
    "mixed": lambda: iter([pl.from_pandas(LOG[:900]), LOG[900:].astype({"user_id": float})]),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_a_stream_gives_the_model_and_the_scores_of_its_table(form, model):
    np.testing.assert_allclose(train(FORMS[form]()).predict(FORMS[form]()), model.predict(LOG))


def test_a_fault_in_a_stream_names_its_row_and_a_spent_iterator_is_refused(model):
    frames = iter([LOG[:50], LOG[50:60].assign(price="dear")])
    with pytest.raises(DataError, match=r"the stream, row 50 .*'price'"):
        model.predict(frames)
    with pytest.raises(DataError, match="only once"):
        model.predict(frames)
    with pytest.raises(TypeError, match="put single rows in a list"):
        model.predict(iter(LOG.to_dict("records")))
    assert not len(model.predict(TABLE[:0].to_reader()))


WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "arrow": lambda rows, path: rows.reset_index(drop=True).to_feather(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_partition_folders_and_empty_parts_in_any_format(suffix, model):
    for site, rows in LOG.groupby("site"):
        (folder := Path(f"log/site={site}")).mkdir(parents=True)
        WRITERS[suffix](rows.drop(columns="site"), folder / f"part-1.{suffix}")
        (folder / "part-0.csv").touch()
        (folder / "part-2.csv.gz").write_bytes(gzip.compress(b"\n"))
    np.testing.assert_allclose(
        model.predict("log"), model.predict(LOG.sort_values("site", kind="stable")), 1e-6
    )
    assert train("log").evaluate(LOG)["auc"] > 0.85
    with pytest.raises(DataError, match="is empty"):
        train("log/*/part-0.csv")


def test_the_manuals_queries(cli):
    manual = (Path(__file__).parents[2] / "docs" / "data.md").read_text()
    labelled, unnested = re.findall(r"(?s)```sql\n(.*?)```", manual)
    shown = LOG.assign(impression_id=LOG.index)
    shown.drop(columns="click").to_parquet("impressions.parquet")
    pd.concat([shown.query("click == 1")[["impression_id"]]] * 2).to_parquet("clicks.parquet")
    Path("labelled.sql").write_text(f"-- Clicks may be logged twice.\n{labelled};")
    summary = cli("train", "--sql", "labelled.sql", "--label=click", "--members=1", "--json")
    assert (summary["training_rows"], summary["auc"] > 0.8) == (len(LOG), True)
    model = ctrkit.load("model.ctr")
    assert "sql" not in model.settings
    measured = cli("evaluate", "model.ctr", "--sql", labelled, "--json")
    assert measured == model.evaluate("labelled.sql") == model.evaluate(LOG)

    items = np.random.default_rng(0).permuted(np.tile(np.arange(8), (300, 1)), axis=1)[:, :4]
    lists = {"item_ids": items.tolist(), "clicked_ids": items.max(1, keepdims=True).tolist()}
    pd.DataFrame(lists | {"request_id": range(300), "site": "a"}).to_parquet("requests.parquet")
    assert train(None, sql=unnested).summary["grouped_auc"] > 0.9


def test_a_query_reads_data_as_often_as_it_likes(cli, log_file, model):
    model.save("m.ctr")
    query = "SELECT * FROM data UNION ALL SELECT * FROM data WHERE click = '1'"
    written = cli("predict", "m.ctr", log_file, "--sql", query, "--out=s.csv", "--json")
    assert written["rows"] == len(LOG) + LOG["click"].sum()
    with pytest.raises(SystemExit, match="also an input"):
        cli("predict", "m.ctr", log_file, "--sql", query, "--out", log_file)
    with pytest.raises(SystemExit, match="name the data, or give a query"):
        cli("predict", "m.ctr", "--out=s.csv")


@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        ("INSTALL nothing; SELECT 1", SettingsError, "must be a SELECT"),
        ("SET autoinstall_known_extensions = true; SELECT 1", SettingsError, "must be a SELECT"),
        ("COPY (SELECT 1) TO 'x.csv'", SettingsError, "must be a SELECT"),
        ("SELECT * FROM read_xlsx('a.xlsx')", DataError, "extension"),
        ("SELEC 1", DataError, "syntax error"),
        ("absent.sql", DataError, "absent.sql"),
        (
            "SELECT (i || if(i < 3e5, '', 'x'))::INT AS click FROM range(400000) r(i)",
            DataError,
            "Could not convert",
        ),
    ],
)
def test_bad_queries(query, error, message):
    with pytest.raises(error, match=message):
        train(None, sql=query)
