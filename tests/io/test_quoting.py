import csv
import io
from itertools import pairwise

import numpy as np
import pytest

from ctrkit import DataError
from ctrkit.io.part import Expected
from ctrkit.io.quoting import RowScanner
from ctrkit.io.source import Source


def queries(path, delimiter, changes, rows=3000, newline="\n"):
    """The column `query` of a file in which `changes` replaces some of its cells."""
    cells = ([str(row % 2), changes.get(row, f"query {'x' * 30}"), "s"] for row in range(rows))
    lines = map(delimiter.join, [["click", "query", "site"], *cells])
    path.write_bytes("".join(line + newline for line in lines).encode())
    blocks = Source(path, Expected(["click"])).blocks(["query"])
    return [cell for block in blocks for cell in block.batch["query"].to_pylist()]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "changes",
    [
        {2500: '"red shoes', 2900: '"blue hat'},
        {2500: '"red shoes', 2501: '"blue hat'},
        {2500: '"red shoes', 2900: 'pizza 12"'},
        {2500: '"red shoes', 2502: 'pizza 12"'},
        {2500: '"red" shoes'},
        {2500: '"red shoes'},
        {2500: '"red"shoes'},
    ],
)
def test_broken_quoting_is_refused_with_its_line(changes, newline, tmp_path):
    with pytest.raises(DataError, match="line 2502: a quote is never closed"):
        queries(tmp_path / "a.csv", ",", changes, newline=newline)


@pytest.mark.parametrize("first", [5, 2500])
def test_a_backslash_escapes_a_quote_only_in_a_file_that_needs_it(first, tmp_path):
    spark = [r'"27\" screen"', r'"say \"hi\", ok"', r'"a,\\"', r"C:\dir"]
    found = queries(tmp_path / "a.csv", ",", dict(enumerate(spark, first)))
    assert found[first : first + 4] == ['27" screen', 'say "hi", ok', "a,\\", r"C:\dir"]
    assert queries(tmp_path / "a.csv", ",", {first: r'"C:\dir\"'})[first] == "C:\\dir\\"


@pytest.mark.parametrize("first", [5, 2500])
def test_between_tabs_a_quote_is_text_unless_a_writer_put_it_there(first, tmp_path):
    changes = {first: '"red shoes', first + 9: 'pizza 12"', first + 20: '"a phrase"'}
    found = queries(tmp_path / "a.tsv", "\t", changes)
    assert (len(found), {row: found[row] for row in changes}) == (3000, changes)
    assert queries(tmp_path / "a.tsv", "\t", {first: '"a phrase"'})[first] == '"a phrase"'
    for written, meant in (('"12"" pizza"', '12" pizza'), ('"a\nb"', "a\nb")):
        assert queries(tmp_path / "a.tsv", "\t", {first: written})[first] == meant


@pytest.mark.parametrize("seed", range(20))
def test_what_a_writer_quotes_passes_however_it_is_cut(seed):
    rng, text = np.random.default_rng(seed), io.StringIO()
    cells = ["".join(rng.choice(list('ab ,"\n\r'), rng.integers(4))) for _ in range(600)]
    csv.writer(text).writerows(zip(cells[::3], cells[1::3], cells[2::3], strict=True))
    whole = text.getvalue().encode()
    for data, line in ((whole, 0), (whole + b'1,"a\n2,b,"c', len(whole.splitlines()) + 1)):
        check = RowScanner(",", 3, is_quoted=True)
        for start, stop in pairwise([0, *np.unique(rng.integers(1, len(data), 200)), len(data)]):
            if end := check.scan(data[start:stop]):
                rows = csv.reader(
                    io.StringIO(data[: start + end].decode(), newline=""), strict=True
                )
                assert {len(row) for row in rows} == {3}
            if check.broken_line:
                break
        assert check.broken_line == line
