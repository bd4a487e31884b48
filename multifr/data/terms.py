"""Text as hashed terms, in any script and with no vocabulary to train or download."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Ints, Mask

# A term's kind is its remainder by `KINDS`. A title's first word, often the brand, also counts as a label.
WORD, PAIR, LABEL, DESCRIBED = range(4)
KINDS = 4
TERMS = 2**31 - 1
STEM_LETTERS = 5
TITLE_WORDS = 40
DESCRIPTION_WORDS = 80
DESCRIPTION_CHARACTERS = 4000

_ITEMS_AT_ONCE = 1024
_SEPARATOR, _LETTER, _MARK, _UNSPACED, _IGNORED = range(5)
# Scripts that put no space between words. Each character counts as a word, so pairs of words are pairs of them.
_UNSPACED_NAMES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_TAG = re.compile(r"<[^<>]*>|&#?\w{1,8};")
_ODD = np.uint64(0x9E3779B97F4A7C15)


def terms_of(titles: Sequence[str | None], descriptions: Sequence[str | None]) -> csr_array:
    """(items, `TERMS`), true for the title's words, their stems and pairs, and the description's words."""
    parts = [np.empty(0, np.uint64)]
    for first in range(0, len(titles), _ITEMS_AT_ONCE):
        batch = slice(first, first + _ITEMS_AT_ONCE)
        if not any(titles[batch]) and not any(descriptions[batch]):
            continue
        rows, words, stems = _words([title or "" for title in titles[batch]], TITLE_WORDS)
        opens = np.diff(rows, prepend=-1) != 0
        plain = [_TAG.sub(" ", (text or "")[:DESCRIPTION_CHARACTERS]) for text in descriptions[batch]]
        described_rows, described, _ = _words(plain, DESCRIPTION_WORDS)
        found = [
            (rows, words, WORD),
            (rows, stems, WORD),
            (rows[~opens], (np.roll(words, 1) * _ODD + words)[~opens], PAIR),
            (rows[opens], words[opens], LABEL),
            (described_rows, described, DESCRIBED),
        ]
        pairs = np.concatenate([(row + first).astype(np.uint64) << 32 | _term(x, kind) for row, x, kind in found])
        pairs.sort()
        parts.append(pairs[np.diff(pairs, prepend=~pairs[:1]) != 0])
    pairs = np.concatenate(parts)
    offsets = pairs.searchsorted(np.arange(len(titles) + 1, dtype=np.uint64) << 32)
    terms = pairs.astype(np.uint32).view(np.int32)
    return csr_array((np.ones(len(terms), np.bool_), terms, offsets.astype(np.int32)), shape=(len(titles), TERMS))


def label_terms(attribute: str, labels: Sequence[str]) -> Ints:
    hashes = [zlib.crc32(f"{attribute}\0{label}".casefold().encode(errors="replace")) for label in labels]
    return _term(np.array(hashes, np.uint64), LABEL)


def _term(hashes: Ints, kind: int) -> Ints:
    return _scrambled(hashes) % (TERMS // KINDS) * KINDS + kind


def _scrambled(numbers: Ints) -> Ints:
    numbers = numbers * _ODD
    return (numbers ^ numbers >> 29) * _ODD


@cache
def _class_of(code: int) -> int:
    name, category = unicodedata.name(chr(code), ""), unicodedata.category(chr(code))
    # Accents, and the vowel points that Arabic and Hebrew mostly leave out. Other scripts' marks spell the word.
    if category == "Cf" or (category[0] == "M" and name.startswith(("COMBINING", "VARIATION", "ARABIC", "HEBREW"))):
        return _IGNORED
    if category[0] in "LN":
        return _UNSPACED if name.startswith(_UNSPACED_NAMES) else _LETTER
    return _MARK if category[0] == "M" else _SEPARATOR


def _words(texts: Sequence[str], most: int) -> tuple[Ints, Ints, Ints]:
    """For each text's first words: the text's place, the word's hash, and the hash of its first letters."""
    folded = [unicodedata.normalize("NFKD", text).casefold() + " " for text in texts]
    codes = np.frombuffer("".join(folded).encode("utf-32-le", "replace"), np.uint32)
    rows = np.arange(len(texts)).repeat([len(text) for text in folded])
    table = np.bincount(codes)
    table[table > 0] = [_class_of(code) for code in np.flatnonzero(table).tolist()]
    kept = table[codes] != _IGNORED
    codes, rows = codes[kept], rows[kept]
    classes = table[codes]
    before = np.roll(classes, 1)
    starts: Mask = (before == _SEPARATOR) | (classes == _UNSPACED) | ((before == _UNSPACED) & (classes == _LETTER))
    inside = classes != _SEPARATOR
    codes, rows, firsts = codes[inside], rows[inside], np.flatnonzero(starts[inside])
    places = np.arange(len(codes)) - firsts.repeat(np.diff(firsts, append=len(codes)))
    letters = _scrambled(places.astype(np.uint64) << 32 | codes)
    words, stems = (np.add.reduceat(part, firsts) for part in (letters, letters * (places < STEM_LETTERS)))
    rows = rows[firsts]
    early = np.arange(len(rows)) - rows.searchsorted(rows) < most
    return rows[early], words[early], stems[early]
