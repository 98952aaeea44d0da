import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES
from road_aar.labels.names import class_names, in_words, matching


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Z1-Z4:C+", "a group of cars turns left from the ego's road"),
        ("Z3-Z4:K", "a two-wheeler turns right from the far road"),
        ("Z2-Z4:C", "a car goes straight from the road on the right"),
        ("Z2-Z1:C", "a car turns left from the road on the right"),
        ("C4-C1:P", "a pedestrian crosses the ego's road, from left to right"),
        ("C2-C1:P+", "a group of pedestrians crosses the road on the right, towards the ego"),
    ],
)
def test_words(name, words):
    assert in_words(name) == words


def test_no_two_activities_read_alike():
    assert len(set(map(in_words, CLASSES))) == 64


def test_patterns():
    assert matching("*:k") == [name for name in CLASSES if name.endswith(":K")]
    assert matching("Z1-*:P+") == ["C1-C2:P+", "C1-C4:P+", "C4-C1:P+", "C4-C3:P+"]
    assert len(matching("Z1-*")) == 12
    with pytest.raises(UserError, match="No activity fits"):
        matching("*:X")


@given(st.lists(st.sampled_from(CLASSES)), st.sampled_from([" ", ",", " ; ", "|", "\n", "\xa0"]), st.booleans())
def test_a_list_reads_back_however_it_is_typed(names, separator, loose):
    text = separator.join(names)
    assert class_names(text.lower().replace("-", " \u2013 ").replace("+", " +") if loose else text) == names


@settings(max_examples=300)
@given(st.text() | st.text("ZCKP1234-:+ *[]!,"))
def test_any_text_gives_activities_or_an_error(text):
    for parse in (class_names, matching):
        with contextlib.suppress(UserError):
            assert set(parse(text)) <= set(CLASSES)


@pytest.mark.parametrize(
    ("text", "name"),
    [("C+:Z1-Z3", "Z1-Z3:C+"), ("c+42", "Z4-Z2:C+"), ("k13", "Z1-Z3:K"), ("b+:z2-z1", "Z2-Z1:K+"), ("p41", "C4-C1:P")],
)
def test_upstreams_spellings_are_read(text, name):
    assert class_names(text) == matching(text) == [name]
