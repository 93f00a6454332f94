"""Reading a saved encoder. All is checked, since the kernels index without checking bounds."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from ctrkit._runtime.checks import check_array, check_integer, require
from ctrkit.features.fields.base import Field, Loading
from ctrkit.features.fields.linear_cross import LinearCross
from ctrkit.features.fields.target_encoding import TargetEncoding
from ctrkit.features.kinds.registry import crossable_keys, holds_number, kind_of
from ctrkit.features.rows import Key, Rows
from ctrkit.features.schema import Column, Schema
from ctrkit.features.vocabulary import Coder, Hashing, Vocabulary

_DERIVED: tuple[type[Field], ...] = (TargetEncoding, LinearCross)


def load_checked(saved: dict[str, Any]) -> tuple[Schema, dict[str, Coder], list[Field], Rows]:
    """Returns the parts of an `Encoder`. Any exception means that the file is damaged."""
    schema = _load_schema(saved["schema"])
    coders = {name: _load_coder(coder, name) for name, coder in saved["coders"].items()}
    buckets = {
        saved["coders"][column.vocabulary].get("buckets")
        for column in schema.features
        if kind_of(column).has_vocabulary
    }
    is_hashed = "buckets" in saved["coders"].get(schema.named("position"), ())
    require(len(buckets) <= 1 and not is_hashed, "the choice of hashing")

    columns = {key: column for column in schema.inputs for key in kind_of(column).keys(column)}
    codes = {key: kind_of(c).count_codes(c, key, coders) for key, c in columns.items()}
    is_binned = {key: holds_number(schema, key) for _, key in crossable_keys(schema)}
    loading = Loading(schema, codes, is_binned, ("", ""), "the sample of rows")
    fields = _load_fields(saved["fields"], columns, loading)

    sample = {tuple(key): values for key, values in saved["usual"]}
    sizes = {len(part) for c in schema.inputs for part in kind_of(c).check_rows(c, sample, loading)}
    require(len(sizes) == 1 and min(sizes) and not any(name for name, _ in sample), loading.what)
    return schema, coders, fields, Rows.from_state(saved["usual"])


def _load_schema(saved: dict[str, Any]) -> Schema:
    schema = Schema.from_state(saved)
    adapter = TypeAdapter(list[Column])
    adapter.validate_json(adapter.dump_json(list(schema.columns), warnings=False), strict=True)
    names = {column.name for column in schema.columns}
    require(len(names) == len(schema.columns) and schema.features, "the list of columns")
    labels = [column.name for column in schema.columns if column.kind == "label"]
    require(labels and sorted(schema.targets) == sorted(labels), "the list of targets")
    require(schema.time in {None, *names} and math.isfinite(schema.first_time), "the event time")
    require(names.issuperset(schema.groups), "the list of groups")
    require(all(type(value) is str for value in schema.label_values), "the label's values")
    for column in schema.inputs:
        kind, what = kind_of(column), f"column {column.name!r}"
        require(column.separator, what)
        if column.shares is not None:
            first = schema.column(column.shares)
            may_share = all(kind_of(c).shared(c) is c for c in (column, first))
            require(first.shares == first.name and may_share, what)
        if column.candidate is not None:
            candidate = schema.column(column.candidate)
            is_category = kind_of(candidate).is_categorical and candidate.is_feature
            require(kind.may_be_history and is_category, what)
    # In format 1, a column that looked like a vector but was declared otherwise kept its length.
    columns = (replace(c, length=c.length * kind_of(c).has_length) for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def _load_coder(saved: dict[str, Any], name: str) -> Coder:
    what = f"the vocabulary {name!r}"
    if "buckets" in saved:
        check_integer(saved["buckets"], what, 1)
        return Hashing(saved["buckets"])
    check_array(saved["text"], what, np.uint8, finite=False)
    check_array(saved.get("digests", np.empty(0, np.int64)), what, np.int64)
    check_array(saved["offsets"], what, np.int64, low=0, high=len(saved["text"]))
    return Vocabulary.from_state(saved)


def _load_fields(saved: list[Any], columns: dict[Key, Column], loading: Loading) -> list[Field]:
    derived, fields = {cls.TAG: cls for cls in _DERIVED}, []
    by_key: dict[Key, dict[str, Any]] = {}
    for state in saved:
        key, tag, what = tuple(state["key"]), state["type"], f"the field {state['key']}"
        require([*map(type, key)] == [str, str], what)
        if not (cls := derived.get(tag)):
            cls = {cls.TAG: cls for cls in kind_of(columns[key]).fields}[tag]
            require(by_key.setdefault(key, state) is state, what)
            require(cls.is_history == bool(columns[key].candidate), what)
        fields.append(cls.from_state(state, loading._replace(key=key, what=what)))
    is_history = [field.is_history for field in fields]
    require(by_key.keys() == columns.keys() and is_history == sorted(is_history), "the fields")
    for column in (column for column in loading.schema.inputs if column.shares):
        state, first = by_key[column.name, ""], by_key[column.vocabulary, ""]
        alike = (np.array_equal(state[n], first[n]) for n in ("size", "row_of_code", "counts"))
        require(all(alike), f"the sharing of column {column.name!r}")
    return fields
