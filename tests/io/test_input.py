"""Every form of the same data gives the same model; what cannot be read gets a clear error."""

import gzip
import io
import json
import os
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from ctrkit import DataError
from ctrkit.features.cells import CellError
from ctrkit.features.numbers import as_numbers
from tests.conftest import click_log, train

LOG = click_log()
CSV = LOG.to_csv(index=False)


def saved(name, content):
    def write(folder):
        with pa.output_stream(folder / name) as file:
            file.write(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def in_two_files(folder):
    LOG[:700].to_csv(folder / "a.csv", index=False)
    LOG[700:].iloc[:, ::-1].to_parquet(folder / "b.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def as_arrow(new_writer):
    def write(folder):
        with new_writer(folder / "log.arrow", pa.table(LOG).schema) as writer:
            writer.write_table(pa.table(LOG), max_chunksize=700)
        return folder / "log.arrow"

    return write


NATIVE = LOG.assign(tags=[tags.split("|") if tags else [] for tags in LOG["tags"]])
JSON = NATIVE.to_json(orient="records", lines=True)
NOTED = LOG.assign(site=LOG["site"].str.replace("s", 's,"\n'))
FORMS = {
    "json lines": saved("log.jsonl", JSON),
    "json lines, untidy": saved("log.gz", "\ufeff\n" + JSON.replace("\n", " \r\n\r\n")),
    "json without empty keys": saved("log.jsonl", JSON.replace(',"tags":[]', "")),
    "arrow file": as_arrow(pa.ipc.new_file),
    "arrow stream": as_arrow(pa.ipc.new_stream),
    "dollars": saved(
        "log.csv", LOG.assign(price=LOG["price"].map("${}".format)).to_csv(index=False)
    ),
    "pipes": saved("log.psv", LOG.to_csv(index=False, sep="|")),
    "blank lines": saved("log.csv", CSV.replace("\n", "\n\n", 900)),
    "lists as pandas writes them": saved("log.csv", NATIVE.to_csv(index=False)),
    "lists as numpy writes them": saved(
        "log.csv", NATIVE.assign(tags=NATIVE["tags"].map(np.array)).to_csv(index=False)
    ),
    "missing spelled out": saved("log.csv", CSV.replace(",\n", ",N/A\n")),
    "csv": saved("log.csv", CSV),
    "tsv.gz": saved("log.tsv.gz", LOG.to_csv(index=False, sep="\t")),
    "zst": saved("log.csv.zst", CSV),
    "parquet": saved("log.parquet", LOG.to_parquet()),
    "bom and crlf": saved("log.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
    "semicolons": saved("log.csv", LOG.to_csv(index=False, sep=";", decimal=",")),
    "quotes": saved("log.csv", LOG.to_csv(index=False, quoting=1)),
    "spaces": saved("log.csv", CSV.replace(",", " , ")),
    "title": saved("log.csv", "Export of click data\n\n" + CSV + "\n\n"),
    "folder": in_two_files,
    "glob": lambda folder: f"{in_two_files(folder)}/[ab].*",
    "polars": lambda _: pl.from_pandas(LOG),
    "arrow": lambda _: pa.table(LOG),
    "dicts": lambda _: LOG.to_dict("records"),
    "categoricals": lambda _: LOG.astype({"site": "category", "user_id": float, "click": bool}),
    "native lists": lambda _: LOG.assign(tags=LOG["tags"].str.split("|")),
    "yes and no": lambda _: LOG.assign(click=LOG["click"].map({0: "No", 1: "YES"})),
    "signs": lambda _: LOG.assign(click=2 * LOG["click"] - 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_same_model_and_scores(form, model, tmp_path):
    data = FORMS[form](tmp_path)
    np.testing.assert_array_equal(train(data).predict(LOG), model.predict(LOG))
    np.testing.assert_allclose(model.predict(data), model.predict(LOG), atol=1e-6)


def test_rows_of_bare_separators_are_blank_lines_except_when_scoring(model, tmp_path):
    path = saved("log.csv", CSV + ",,,,\n,,,,\n")(tmp_path)
    np.testing.assert_array_equal(train(path).predict(LOG), model.predict(LOG))
    assert model.evaluate(path) == model.evaluate(LOG)
    assert len(model.predict(path)) == len(LOG) + 2  # so that scores line up with the file


def test_amounts_as_spreadsheets_show_them():
    shown = ["$1,234.50", "$1,234", "-$3", "4,5 €", "1,234,567.8", "12%", "7,5 %", "2"]
    expected = [1234.5, 1234, -3, 4.5, 1234567.8, 0.12, 0.075, 2]
    assert as_numbers(pa.array(shown)).tolist() == expected
    with pytest.raises(CellError, match="1,234"):  # a thousand, or a decimal comma
        as_numbers(pa.array(["1,234 €"]))


def test_quoted_cells_may_hold_separators_quotes_and_newlines(model, tmp_path):
    NOTED.to_csv(tmp_path / "log.csv", index=False)
    np.testing.assert_array_equal(train(tmp_path / "log.csv").predict(NOTED), model.predict(LOG))


@pytest.mark.parametrize("content", [CSV.encode(), JSON.encode(), LOG.to_parquet()], ids=len)
def test_standard_input(content, model, monkeypatch):
    def piped():
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return "-"

    np.testing.assert_array_equal(train(piped()).predict(piped()), model.predict(LOG))


def test_a_named_pipe_names_itself_in_errors(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["click,a\n1,x\n7,y\n"], daemon=True).start()
    with pytest.raises(DataError, match="pipe, line 3, column 'click'"):
        train(pipe)


def test_hive_folders_add_their_keys_as_columns(tmp_path):
    log = LOG.assign(site=LOG["site"].replace({"s0": None, "s1": "a/b c", "s2": "007"}))
    parquet.write_to_dataset(pa.table(log), tmp_path, partition_cols=["site"])
    (tmp_path / "_temporary").mkdir()
    for marker in ("_SUCCESS", "._SUCCESS.crc", "_temporary/part", "site=007/.part-0.crc"):
        (tmp_path / marker).write_bytes(b"\0")
    trained = train(tmp_path)
    in_order = log.sort_values("site", kind="stable", key=lambda site: site.fillna("__"))
    for data in (tmp_path, f"{tmp_path}/*"):
        np.testing.assert_allclose(trained.predict(data), trained.predict(in_order), atol=1e-6)
    assert len(trained.predict(tmp_path / "site=007")) == (log["site"] == "007").sum()
    assert trained.evaluate(log)["auc"] > 0.8


def test_json_keeps_ids_exact_and_finds_late_keys(tmp_path):
    ids = [2**64 + 1, 2**64 + 2, 16777216, "16777217"]
    rows = [{"click": n % 2, "id": ids[n % 4]} for n in range(400)] + [{"click": 1, "late": "x"}]
    path = saved("log.jsonl", "\n".join(map(json.dumps, rows)))(tmp_path)
    trained = train(path, categorical="id,late", epochs=10)
    assert trained.evaluate(path)["auc"] > 0.99


def test_headerless_training_file_and_unlabelled_test_file(model, tmp_path):
    LOG.to_csv(tmp_path / "train.txt", sep="\t", header=False, index=False)
    LOG.iloc[:, 1:].to_csv(tmp_path / "test.txt", sep="\t", header=False, index=False)
    LOG.iloc[:, 3:].to_csv(tmp_path / "short.txt", sep="\t", header=False, index=False)
    positional = train(tmp_path / "train.txt", label=0, categorical=3)
    for name in ("train.txt", "test.txt"):
        np.testing.assert_array_equal(positional.predict(tmp_path / name), model.predict(LOG))
    with pytest.raises(DataError, match="has 2 columns, but the model needs 5 or 4"):
        positional.predict(tmp_path / "short.txt")


def test_scoring_takes_columns_in_any_order_and_case_with_extras(model):
    shuffled = LOG.drop(columns="click").iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(LOG))
    with pytest.raises(DataError, match="has no column 'price'"):
        model.predict(LOG.drop(columns="price"))


def test_other_encodings_must_be_named(tmp_path):
    path = saved("log.csv", CSV.replace("s1", "é").encode("latin-1"))(tmp_path)
    with pytest.raises(DataError, match=r"line \d+: not utf-8 text.*--encoding"):
        train(path)
    assert train(path, encoding="latin-1").evaluate(path, encoding="latin-1")["auc"] > 0.8


def test_a_late_word_among_declared_numbers_names_file_line_column_and_value(tmp_path):
    lines = ["click,note,price", '1,"two\nlines",1.5', *["0,x,2.5", "1,y,3"] * 100_000, "0,x,cheap"]
    path = saved("log.csv", "\n".join(lines))(tmp_path)
    with pytest.raises(DataError, match=r"log.csv, line 200004, column 'price': 'cheap' is not a"):
        train(path, cache_dir=tmp_path, numeric="price")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("click,a\n", "has no rows"),
        ("clicked,a\n1,x\n", "has no column 'click'; it has 'clicked', 'a'"),
        ("click,a,a\n1,x,y\n", "more than one column named 'a'"),
        ("click,a\n1,x\n0,y\n1\n", "line 4: expected 2 cells separated by ',', found 1"),
        ("click,a\n1,x\n,y\n", "line 3, column 'click': an empty cell is no label"),
        ("click,a\n1,x\n0,y\n2,y\n", "line 4, column 'click': '2' does not fit"),
        ("click,a\n1,x\n0,y\n-1,y\n", "line 4, column 'click': '-1' does not fit"),
        ("click,a\n0,x\n0,y\n", "needs both classes"),
        ('{"click":1,"a":1}\n\n{"click":0,"a":\n', "line 3: not a whole JSON object"),
        ('{"click":1,"a":1}\n[2]\n', "line 2: not a whole JSON object"),
        ('[\n  {"click":1,"a":1}\n]', "line 1: not a whole JSON object"),
        ('{"click":1,"a":1}\n\n{"a":2}\n', "line 3, column 'click': an empty cell"),
        ("click\n0\n1\n", "no column to learn from"),
        ('click,a\n1,"x\n0,y\n1,z\n0,y\n', "line 2: a quote is never closed"),
        ("click,a\n1," + "x" * 5_000_000, "line 2: longer than the 2 MiB limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files(content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        train(saved("log.csv", content)(tmp_path))


def test_a_truncated_archive_is_refused(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CSV.encode())[:-200])
    with pytest.raises(DataError, match="cannot read"):
        train(tmp_path / "log.csv.gz")


def test_any_two_labels_with_positive(model):
    named = LOG.assign(click=LOG["click"].map({0: "skip", 1: "buy"}))
    trained = train(named, positive="buy")
    assert trained.evaluate(named) == model.evaluate(LOG)
    with pytest.raises(DataError, match="'buy.' does not fit"):  # noqa: RUF043
        trained.evaluate(named.replace("buy", "buy."))


@pytest.mark.parametrize("ids", [(16777216, 16777217), (2**63, 2**63 + 1), ("007", "7")])
def test_close_ids_stay_distinct(ids, tmp_path):
    frame = pd.DataFrame({"click": [0, 1] * 100, "ad_id": list(ids) * 100})
    frame.to_csv(tmp_path / "ids.csv", index=False)
    for data in (frame, tmp_path / "ids.csv"):
        low, high = train(data).predict([{"ad_id": value} for value in ids])
        assert low < 0.3 < 0.7 < high


def test_an_id_is_the_same_as_integer_text_or_float(model):
    row = {"site": "s1", "price": 1, "tags": "a"}
    scores = [model.predict([row | {"user_id": user}])[0] for user in (42, "42", 42.0, 41)]
    assert scores[0] == scores[1] == scores[2] != scores[3]


def test_timestamps_give_hour_and_weekday():
    times = pd.date_range("2025-01-06", periods=3000, freq="37min")
    busy = (times.hour >= 18) | (times.day_of_week == 6)
    trained = train({"click": busy, "seen": times})
    later = ["2026-03-02 09:00", "2026-03-02T20:00:00Z", "2026-03-08", "2026-03-02T20:00+11:00"]
    assert trained.predict({"seen": later}).round().tolist() == [0, 1, 1, 0]


def test_only_ambiguous_times_need_their_format():
    times = pd.date_range("2025-01-06", periods=len(LOG), freq="37min")
    iso, local = LOG.assign(seen=times), LOG.assign(seen=times.strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(DataError, match=r"'06/01/2025 00:00'.*--time-format"):
        train(local[:200])
    stated = train(local, time_format="%d/%m/%Y %H:%M")
    np.testing.assert_array_equal(stated.predict(local), train(iso).predict(iso))
    with pytest.raises(DataError, match=r"45000 is too small to be a time"):
        train(iso).predict(LOG.assign(seen=45000))


@pytest.mark.parametrize("label", ["click", "0"])
def test_a_header_of_digits_is_not_a_row(label, tmp_path):
    numbered = LOG.set_axis([label, "1", "2", "3", "4"], axis=1)
    numbered.to_csv(tmp_path / "train.csv", index=False)
    numbered.drop(columns=label).to_csv(tmp_path / "test.csv", index=False)
    assert len(train(tmp_path / "train.csv", label=label).predict(tmp_path / "test.csv")) == len(
        LOG
    )


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("gone.csv")])
@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_an_unreadable_entry_among_files_is_never_skipped(log_file, make, pattern):
    make(log_file.with_name("other.csv"))
    with pytest.raises(DataError, match=r"other\.csv: it is a broken link, or no regular file"):
        train(log_file.parent / pattern)
