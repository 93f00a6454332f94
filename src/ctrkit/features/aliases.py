"""An unknown value that spells exactly one known value in another way is that value.

Known values are those that a vocabulary holds as text: in a trained model, those with an embedding.
"""

import re
import unicodedata
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.forking import cached_property
from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.spans import text_bytes
from ctrkit.features.spellings import FLAGS
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, UNKNOWN_CODE, Vocabulary

_UPPER_A, _UPPER_Z, _PLUS, _DOT = b"AZ+."
_MORE = 2
_MOST_SPELLED_OUT = 10_000
# An id that passed through a float, as Java and R write it: 1.2345678E7 or 1e+05.
_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]+(E|[eE]\+)|[eE]\+)[0-9][0-9]?")


def folded(text: str) -> str:
    """Returns the text without its letter case and Unicode form, and an integer as digits."""
    if _SCIENTIFIC.fullmatch(text) and (number := float(text)).is_integer() and abs(number) < 2**53:
        return str(int(number))
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()).strip()


def may_fold(text: str) -> bool:
    """A quick test, which also holds for many values joined together."""
    return not text.isascii() or text != text.lower() or "+" in text


def checksum(text: str) -> int:
    """Names a value in an export, which holds no text."""
    return zlib.crc32(text.encode())


class Aliases:
    """Of the values that the vocabulary knows now. Those that it learns later have none."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # A proxy, since a cycle would hold the vocabulary's memory until a collection.
        self._vocabulary, self._values = weakref.proxy(vocabulary), vocabulary.values()
        has_text = pc.binary_length(self._values).to_numpy() > 0
        self.is_known = np.concatenate([[False, True], has_text, [False]])  # by code

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Aliases":
        if (aliases := vocabulary.derived.get("aliases")) is None:
            aliases = vocabulary.derived["aliases"] = cls(vocabulary)
        return aliases

    def apply(self, text: pa.Array, codes: np.ndarray) -> np.ndarray:
        """Mends the vocabulary's `codes` for this text."""
        unknown = np.flatnonzero(~self.is_known.take(codes, mode="clip"))
        if not len(unknown) or not len(self._values):
            return codes
        places, folds = _changed_by_folding(text, unknown)
        if len(places):
            codes[places] = np.where(meant := self._meant(folds), meant, codes[places])
        if len(self._index[0]) > FIRST_CODE and len(places) < len(unknown):
            rest = np.setdiff1d(unknown, places, assume_unique=True)
            meant = self._other_spellings(text.take(rest))[0]
            codes[rest] = np.where(meant, meant, codes[rest])
        return codes

    def spelled_out(self) -> tuple[Vocabulary, np.ndarray]:
        """Returns the aliases that a graph, which cannot fold text, looks up, and their codes."""
        texts = Vocabulary(self._index[0].values())
        for spellings in self._usual_spellings():
            texts.encode(pa.array(spellings, pa.string()), grow=True)
        exact = self._vocabulary.encode(texts.values(), grow=False)
        codes = self.apply(texts.values(), exact.copy())
        return texts.keeping(codes != exact), codes[codes != exact]

    def ambiguous(self) -> list[str]:
        """Returns the known values that are also what another known value folds to."""
        folds = self._index[0].values()
        is_shared = (self._known_codes(folds) > 0) & (self._meant(folds) == UNKNOWN_CODE)
        return list(folds.filter(is_shared).to_pylist())

    @cached_property
    def _index(self) -> tuple[Vocabulary, np.ndarray, np.ndarray]:
        """The folds that differ from their values; and for each, a value's code and their count."""
        places, folds = _changed_by_folding(self._values, np.arange(len(self._values)))
        flags = self._flag_spellings()
        index, is_kept = Vocabulary(), ~np.isin(FIRST_CODE + places, list(flags.values()))
        folds = pa.concat_arrays([folds.filter(is_kept), pa.array(list(flags), pa.string())])
        numbers = index.encode(folds, grow=True)
        codes = np.zeros(len(index), np.int32)
        codes[numbers] = [*(FIRST_CODE + places[is_kept]), *flags.values()]
        counts = np.bincount(numbers, minlength=len(index))
        codes[MISSING_CODE] = counts[MISSING_CODE] = 0
        return index, codes, counts

    def _flag_spellings(self) -> dict[str, int]:
        """Every spelling of yes and no, if the values are those two and at most one more."""
        if len(codes := np.flatnonzero(self.is_known)[1:]) > 3:
            return {}
        values = self._values.take(codes - FIRST_CODE).to_pylist()
        meanings = [FLAGS.get(folded(value)) for value in values]
        if meanings.count("true") != 1 or meanings.count("false") != 1:
            return {}
        words = (word for word in FLAGS if "." not in word and word not in values)
        return {word: int(codes[meanings.index(FLAGS[word])]) for word in words}

    def _meant(self, folds: pa.Array) -> np.ndarray:
        """Returns the code of the only known value with each fold, or 0."""
        same, (other, count) = self._known_codes(folds), self._other_spellings(folds)
        return np.where(count == 0, same, np.where(same > 0, UNKNOWN_CODE, other))

    def _known_codes(self, text: pa.Array) -> np.ndarray:
        codes = self._vocabulary.encode(text, grow=False)
        return np.asarray(codes * ((codes >= FIRST_CODE) & self.is_known.take(codes, mode="clip")))

    def _other_spellings(self, folds: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        index, codes, counts = self._index
        numbers = index.encode(folds, grow=False)
        return codes[numbers] * (counts[numbers] == 1), counts[numbers]

    def _usual_spellings(self) -> Iterator[list[str]]:
        if self.is_known.sum() <= _MOST_SPELLED_OUT:
            values = [*filter(None, self._values.to_pylist()), *self._flag_spellings()]
            for case in (str, str.lower, str.upper, str.title):
                yield [unicodedata.normalize("NFC", case(value)) for value in values]
                yield [unicodedata.normalize("NFD", case(value)) for value in values]


def _changed_by_folding(text: pa.Array, places: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """Returns those of the places whose values folding changes, and their folds."""
    needs = np.empty(len(places), np.uint8)
    _find_needs(*text_bytes(text.cast(pa.large_string())), places, needs)
    places, is_hard = places[needs > 0], needs[needs > 0] >= _MORE
    text = text.take(places).cast(pa.string())
    folds = pc.ascii_lower(text)
    if not is_hard.any():
        return places, folds
    hard = [folded(value.strip()) for value in text.filter(is_hard).to_pylist()]
    folds = pc.replace_with_mask(folds, is_hard, pa.array(hard, pa.string()))
    is_changed = pc.not_equal(folds, text)
    return places[np.asarray(is_changed)], folds.filter(is_changed)


@kernel
def _find_needs(offsets: Any, data: Any, places: Any, needs: Any) -> None:
    """Marks the values that need lowering, and those that may need more."""
    for at, place in enumerate(places):
        need, start = 0, offsets[place]
        for index in range(unsigned(start), unsigned(offsets[place + 1])):
            byte = data[index]
            need |= (_UPPER_A <= byte <= _UPPER_Z) | _MORE * ((byte > 127) | (byte == _PLUS))
        if need and offsets[place + 1] - start > 3 and _DOT in (data[start + 1], data[start + 2]):
            need = _MORE  # as in 1.5E7
        needs[at] = need
