"""Text as terms, and the contents of a catalogue as they change."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.data.contents import MOST_DIMENSIONS, Contents
from multifr.data.terms import DESCRIPTION_WORDS, STEM_LETTERS, terms_of


def terms(title, description=None):
    return set(terms_of([title], [description]).indices.tolist())


def spelled_out(title):
    words = re.findall("[a-z0-9]+", title.lower())
    return {*words, *(word[:STEM_LETTERS] for word in words), *zip([None, *words], words, strict=False)}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("aabB1  -", max_size=30), min_size=1, max_size=4))
def test_titles_share_the_terms_that_plain_python_finds(titles):
    found = terms_of(titles, [None] * len(titles))
    rows = [set(row.tolist()) for row in np.split(found.indices, found.indptr[1:-1])]
    assert found.nnz == sum(map(len, rows))
    for row, title in zip(rows, titles, strict=True):
        assert [len(row & other) for other in rows] == [len(spelled_out(title) & spelled_out(each)) for each in titles]


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text(st.characters(), max_size=12), max_size=5))
def test_an_items_terms_do_not_depend_on_its_neighbours(texts):
    together = terms_of(texts, texts[::-1])
    for place, text in enumerate(texts):
        assert set(together[[place]].indices.tolist()) == terms(text, texts[-1 - place])


@pytest.mark.parametrize(
    ("title", "related", "unrelated"),
    [
        ("Red candle", "Scented candles", "Christmas cards"),
        ("Ароматическая свеча", "Набор ароматических палочек", "Рождественские открытки"),
        ("红色香薰蜡烛", "大号蜡烛礼盒", "圣诞贺卡"),
        ("アロマキャンドル", "赤いキャンドル立て", "年賀はがき"),
        ("เทียนหอมสีแดง", "ชุดเทียนหอม", "การ์ดคริสต์มาส"),
        ("सुगंधित मोमबत्ती", "लाल मोमबत्ती", "मिट्टी का बर्तन"),
        ("شمعة معطرة", "شَمعة حمراء", "بطاقات العيد"),
        ("향초 선물세트", "선물세트를 위한 상자", "성탄 카드"),
    ],
)
def test_any_script_is_read(title, related, unrelated):
    assert len(terms(title) & terms(related)) > 2 * len(terms(title) & terms(unrelated))


def test_case_accents_and_widths_do_not_count():
    assert terms("CRÈME Brûlée, Straße ５０ｍｌ") == terms("creme brulee strasse 50ml")


def test_a_description_counts_without_its_markup_and_up_to_a_limit():
    assert terms(None, '<p class="a">Soy&nbsp;<b>wax</b></p>') == terms(None, "soy wax")
    assert len(terms(None, " ".join(map(str, range(4000))))) == DESCRIPTION_WORDS


def test_long_vectors_are_shortened_and_keep_their_angles():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(20, 3)) @ rng.normal(size=(3, 1500)) * 1e14
    short = Contents.of([None] * 21, vectors=[*vectors, None]).vectors
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert short.shape == (21, MOST_DIMENSIONS) and not short[20].any()
    np.testing.assert_allclose(short[:20] @ short[:20].T, units @ units.T, atol=0.2)


ITEM = st.tuples(st.sampled_from([None, "red", "red candle", "card"]), st.sampled_from([None, (1, 0), (1, 2)]))


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.integers(0, 4), ITEM, min_size=1), max_size=4))
def test_changes_add_up_to_the_contents_read_afresh(batches):
    def read(items):
        return Contents.of([title for title, _ in items], vectors=[vector for _, vector in items])

    def plain(contents):
        rows = [(contents.terms[[key]].indices.tolist(), contents.vectors[key]) for key in range(len(contents))]
        return {key: (row, list(vector[vector != 0])) for key, (row, vector) in enumerate(rows) if row or vector.any()}

    contents, stored = Contents(), {}
    for batch in batches:
        before, stored = contents, stored | batch
        contents = before.replacing([(np.array(list(batch)), read(batch.values()))])
        assert plain(contents) == plain(read([stored.get(key, (None, None)) for key in range(5)]))
        assert (contents is before) == (plain(contents) == plain(before))


def test_vectors_may_all_change_their_length():
    before = Contents.of(["a", "b"], vectors=[(1, 0), (0, 1)])
    after = before.replacing([(np.arange(2), Contents.of(["a", "b"], vectors=[(0, 0, 2), None]))])
    assert after.vectors.tolist() == [[0, 0, 1], [0, 0, 0]]
