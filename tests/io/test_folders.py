"""Which files a folder or a glob stands for, and tables whose files are not their rows."""

import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import fs

import ctrkit
from ctrkit._runtime.locations import address_of, locate
from ctrkit.errors import DataError, MissingExtraError, SettingsError
from ctrkit.io.part import Expected
from ctrkit.io.paths import data_paths
from ctrkit.io.source import Source


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("n,x\n1,a\n")


def rows(source):
    return [row for block in source.blocks(source.columns) for row in block.batch.to_pylist()]


@pytest.mark.parametrize("data", ["_top/log", "_top/log/**/*.csv", "_top/log/**", "_top/l*/"])
def test_hidden_folders_are_skipped_but_for_those_spelled_out(data):
    wanted = ["_top/log/_day=1/a.csv", "_top/log/b.csv", "_top/log/deep/er/c.csv"]
    make(*wanted, "_top/log/_temporary/0/b.csv", "_top/log/deep/.staging/c.csv", "_top/log/_DONE")
    assert data_paths(data) == list(map(Path, wanted))
    assert data_paths("_top/log/*/*/*.csv") == [Path(wanted[2])]
    assert data_paths("_top/*/_temporary/*/*.csv") == [Path("_top/log/_temporary/0/b.csv")]


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Iceberg", "metadata/00001-9c1f-4e.metadata.json"),
        ("Iceberg", "metadata/v2.gz.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Delta", "_delta_log/0.json"),
    ],
)
def test_a_table_is_never_read_as_loose_files(kind, mark):
    files = ["lake/t/data/a.csv", "lake/t/data/b.csv"]
    make(*files, f"lake/t/{mark}", "lake/other.tsv")
    Path("link").symlink_to("lake/t/data")
    for data in ("lake", "lake/t", "lake/t/data", "lake/**/*.csv", "lake/t/*", "link", files):
        with pytest.raises(DataError, match=kind):
            Source(data, Expected())
    assert data_paths(files[0]) == [Path(files[0])]
    assert data_paths("lake/**/*.tsv") == [Path("lake/other.tsv")]


def test_a_folder_named_metadata_is_no_table():
    make("log/metadata/a.csv", "log/metadata/run.metadata.json")
    assert len(data_paths("log")) == 2


def test_a_delta_table_gives_its_present_rows_in_order_and_in_shares():
    from deltalake import DeltaTable, write_deltalake

    for start in (0, 2, 4):
        part = pa.table({"n": [start, start + 1], "day": ["a b", None]})
        write_deltalake("lake/t", part, mode="append", partition_by=["day"])
    DeltaTable("lake/t").delete("n = 2")
    wider = pa.table({"n": [6], "day": ["a b"], "new": [1.5]})
    write_deltalake("lake/t", wider, mode="append", schema_mode="merge")
    days = {1: None, 3: None, 5: None, 0: "a b", 4: "a b", 6: "a b"}
    wanted = [{"n": n, "day": day, "new": 1.5 if n == 6 else None} for n, day in days.items()]
    for data in ("lake/t", "lake", "lake/*", Path("lake/t").absolute().as_uri()):
        source = Source(data, Expected())
        assert rows(source) == wanted
    assert list(source.partitions) == ["day"]
    assert [rows(source.share(rank, 2)) for rank in range(2)] == [wanted[:3], wanted[3:]]


def test_what_deltalake_cannot_read_is_refused(monkeypatch):
    from deltalake import write_deltalake

    table = pa.table({"n": [1]})
    write_deltalake("vectors", table, configuration={"delta.enableDeletionVectors": "true"})
    write_deltalake("mapped", table, configuration={"delta.columnMapping.mode": "name"})
    for name, cause in [("vectors", "deletion vectors"), ("mapped", "column mapping")]:
        with pytest.raises(DataError, match=f"{name} uses {cause}"):
            Source(name, Expected())
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(MissingExtraError, match=r"\[delta\]"):
        Source("mapped", Expected())


def test_file_addresses(model, log_file, tmp_path):
    saved, out = tmp_path / "a model.ctr", tmp_path / "scores.csv"
    model.save(saved.as_uri())
    assert ctrkit.load(saved.as_uri()).predict_to(f"{tmp_path.as_uri()}/lo?.csv", out.as_uri())
    assert saved.exists()
    assert out.exists()


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://me:top/secret@logs/day=?/a@b.csv?region=secret", "s3://logs/day=?/a@b.csv"),
        (Path("s3://logs/a b%20#.csv"), "s3://logs/a b%20#.csv"),
        ("gs://anonymous@logs/x/", "gs://logs/x"),
    ],
)
def test_an_address_is_shown_without_its_secrets(given, shown):
    path = locate(given)
    assert str(path) == shown
    assert "secret" not in repr(path)
    assert vars(locate(address_of(path))) == vars(path)


@pytest.mark.parametrize("given", ["ftp://me:secret@x/y", "s3://", "s3://me:secret", "file://a/b"])
def test_a_bad_address_is_refused(given):
    with pytest.raises(SettingsError, match="address") as caught:
        locate(given)
    assert "secret" not in str(caught.value)


def test_folders_that_a_listing_only_implies(monkeypatch):
    """As on GCS."""

    class Store:
        def get_file_info(self, asked):
            if isinstance(asked, str):
                kind = fs.FileType.Directory if asked == "b/log" else fs.FileType.NotFound
                return fs.FileInfo(asked, kind)
            return [fs.FileInfo(key, fs.FileType.File) for key in ("b/log/d=1/x/a", "b/log/_t/a")]

    monkeypatch.setattr("ctrkit._runtime.locations._file_system", lambda *_: Store())
    assert list(map(str, data_paths("gs://b/log"))) == ["gs://b/log/d=1/x/a"]
