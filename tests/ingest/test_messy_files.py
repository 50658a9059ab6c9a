"""A file as people save it gives the clean file's frame, or a message that settles it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, LimitError, StudyError
from gapfit.ingest import content_hash, ingest, read
from gapfit.study import Source

HEADER = "zip,opened,amount,count,job,ok\n"
CLEAN = HEADER + (
    "00701,2024-03-15,1234.5,3,Office,true\n"
    "00802,2024-04-02,,1200,Café owner,false\n"
    "10903,2024-12-25,-20000.25,7,,true\n"
    "00701,2023-01-05,15,5,Office,false\n"
)
EXPECTED = pd.DataFrame(
    {
        "zip": pd.Categorical(pd.array(["00701", "00802", "10903", "00701"], TEXT)),
        "opened": np.array(["2024-03-15", "2024-04-02", "2024-12-25", "2023-01-05"], "M8[us]"),
        "amount": [1234.5, np.nan, -20000.25, 15],
        "count": [3, 1200, 7, 5],
        "job": pd.Categorical(pd.array(["Office", "Café owner", None, "Office"], TEXT)),
        "ok": [True, False, True, False],
    }
)


def swap(text, *pairs):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def dated(form):
    return swap(CLEAN, *((f"{day:%Y-%m-%d}", day.strftime(form)) for day in EXPECTED["opened"]))


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": swap(GERMAN, ("1234,", "1.234,"), ("1200", "1.200"), ("-20000", "-20.000")),
    "thousands spaces": swap(GERMAN, ("1234,", "1\u202f234,"), ("1200", "1\xa0200")),
    "thousands commas": swap(CLEAN, ("1234.5", '"1,234.5"'), ("1200", '"1,200"')),
    "accounting": swap(CLEAN, ("1234.5", '"$1,234.50"'), ("-20000.25", '"($20,000.25)"'), (",15,", ",$ 15,")),
    "euros": swap(GERMAN, ("1234,5", "1.234,50 €"), ("-20000,25", "20000,25- €")),
    "percent": swap(CLEAN, (",3,", ",3%,"), ("1200", "1200 %"), (",7,", ",7%,"), (",5,", ",5%,")),
    "whole numbers with a point": swap(CLEAN, (",3,", ",3.0,"), ("1200", "1.2e3")),
    "title": "Loans, March\n\nExported,2024-05-01\n" + CLEAN,
    "title from a spreadsheet": "Loans,,,,,\n,,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "empty rows": swap(CLEAN, ("false\n", "false\n\n,,,,,\n   \n")) + ",,,,,\n\n",
    "totals": CLEAN + "Total,,-18750.75,1215,,\n",
    "padding": CLEAN.replace(",", " , "),
    "closing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "case and spacing": swap(CLEAN, ("Office", " OFFICE"), ("true", "TRUE"), ("é", "e\u0301")),
    "tokens": swap(CLEAN, (",,1200", ",#N/A,1200"), (",,true", ",NULL,true")),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "dotted dates": dated("%d.%m.%Y"),
    "sas dates": dated("%d%b%Y:00:00:00"),
    "month names": dated('"%B %d, %Y"'),
    "offsets": dated("%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_clean_frame(save, spelling):
    frame = read(save(SPELLINGS[spelling]))
    pd.testing.assert_frame_equal(frame, EXPECTED, check_exact=True)
    assert content_hash(frame) == content_hash(EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_each_encoding_gives_the_clean_frame(save, encoding):
    pd.testing.assert_frame_equal(read(save(CLEAN, encoding=encoding)), EXPECTED)


def test_an_accent_far_down_the_file_decides_the_encoding(save):
    path = save("n,job\n" + "1,Office\n" * 20_000 + "2,Café\n", encoding="cp1252")
    assert read(path)["job"].iloc[-1] == "Café"


def test_another_code_page_must_be_named(save):
    path = save("n,city\n1,Москва\n2,Омск\n", encoding="cp1251")
    with pytest.raises(DataError, match="encoding: cp1251"):
        read(path)
    assert list(read(path, encoding="cp1251")["city"]) == ["Москва", "Омск"]


@pytest.mark.parametrize(
    ("spelling", "kind"),
    [
        ("title", "title_rows"),
        ("empty rows", "empty_rows"),
        ("totals", "total_row"),
        ("row numbers", "row_numbers"),
        ("case and spacing", "merged_levels"),
        ("percent", "unit"),
        ("thousands commas", "decimal"),
        ("month first", "date_order"),
    ],
)
def test_each_repair_is_an_event(save, spelling, kind):
    assert kind in {event.kind for event in ingest(Source(path=save(SPELLINGS[spelling]))).events}


@pytest.mark.parametrize(
    ("text", "option", "choices"),
    [
        ('x,y\n"1,234",1\n"5,000",2\n', "decimal", {".": 1234, ",": 1.234}),
        ("x;y\n1.234;1\n5.000;2\n", "decimal", {",": 1234, ".": 1.234}),
        ("x,y\n12.3%,1\n0.25,2\n", "percent", {"fraction": 0.123, "points": 12.3}),
        (
            "x,y\n03/04/2024,1\n05/06/2024,2\n",
            "date_order",
            {"day_first": pd.Timestamp("2024-04-03"), "month_first": pd.Timestamp("2024-03-04")},
        ),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(save, text, option, choices):
    with pytest.raises(DataError, match=f"'x'.*'{option}: "):
        read(save(text))
    for choice, first in choices.items():
        assert read(save(text), **{option: choice})["x"][0] == first


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("a,b", "no rows"),
        ("a,b\n\n", "no rows"),
        ("1.5,2\n3,4\n", "no header"),
        ("a,b\n1,2\n3\n4,5\n", "Row 3 .* 1 fields"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Row 4 .* 3 fields"),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,z\n', "quote"),
        ("a,b\nkg,m\n1,2\n3,4\n", "holds units"),
        ("a,b,a\n1,2,3\n", "More than one column is called 'a'"),
        ("a,b\n$1,1\n€2,2\n", "mixes the units"),
        ('a,b\n1.5,1\n2.5,1\n"2,5",2\n', "another decimal mark"),
        ("a,b\n2024-01-31,1\n2024-02-30,2\n", "'2024-02-30'"),
        ("a,b\n13/01/2024,1\n01/13/2024,2\n", "'01/13/2024'"),
    ],
)
def test_a_broken_file_is_named(save, text, words):
    with pytest.raises(DataError, match=words):
        read(save(text))


def test_a_row_of_holes_is_kept_where_every_column_has_holes(save):
    assert len(read(save("a,b\n1,\n,\n,2\n"))) == 3
    assert list(read(save("a\n1\n\n2\n"))["a"].isna()) == [False, True, False]


def test_a_first_record_of_words_is_not_taken_for_the_header(save):
    frame = read(save("a,,c\nx,y,z\nx,w,v\n"))
    assert list(frame) == ["a", "column 2", "c"]
    assert len(frame) == 2


def test_headers_take_the_spelling_of_the_study(save):
    assert list(ingest(Source(path=save("INCOME,Loan Id\n1,2\n")), only=["income", "loan_id"]).frame) == [
        "income",
        "loan_id",
    ]


def test_identifiers_keep_every_character(save):
    keys = [f"{n:03}" for n in range(30)]
    rows = "".join(f"{key},{10**18 + n},{'aA'[n % 2]}{n // 2}\n" for n, key in enumerate(keys))
    frame = ingest(Source(path=save("id,card,token\n" + rows)), key="token").frame
    assert list(frame.dtypes) == [TEXT] * 3
    assert list(frame["id"]) == keys
    assert frame["card"].is_unique and frame["token"].is_unique


def test_declared_levels_steer_the_spelling(save):
    path = save("grade,age,month\nAa,1.0,01\nAA,2.0,02\nbb ,,02\nzz,2,10\n")
    frame = read(
        path, {"grade": {"levels": ["Aa", "AA", "BB"]}, "age": {"type": "ordered"}, "month": {"type": "numeric"}}
    )
    assert list(frame["grade"]) == ["Aa", "AA", "BB", "zz"]
    assert list(frame["age"].cat.categories) == ["1", "2"]
    assert list(frame["month"]) == [1, 2, 2, 10]


def test_terms_are_levels_but_measurements_are_numbers(save):
    frame = read(save("term,weight\n36 months,70.5 kg\n60 months,81 kg\n"))
    assert frame["term"].dtype == "category"
    assert list(frame["weight"]) == [70.5, 81]


def test_too_many_columns_are_refused(save):
    with pytest.raises(LimitError, match="5,001 columns"):
        read(save(",".join(f"x{i}" for i in range(5001)) + "\n" + "1," * 5000 + "1\n"))


def test_a_wrong_option_suggests_the_right_one(save):
    with pytest.raises(StudyError, match="Did you mean 'decimal'"):
        read(save(CLEAN), decimals=",")


@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=20),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    form=st.sampled_from(["{}", "{} €", "EUR {}"]),
)
def test_written_amounts_read_back_exactly(cents, marks, form):
    amounts = [amount / 100 for amount in cents]
    written = [form.format(f"{amount:,.2f}".translate(str.maketrans(",.", marks))) for amount in amounts]
    assert list(ingest(pd.DataFrame({"x": written}), {}, only=()).frame["x"]) == amounts


@given(st.lists(st.lists(st.text('01 ,.;"-/%$aNA\n\té', max_size=6), min_size=1, max_size=3), max_size=5))
def test_any_text_is_read_or_refused_in_words(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    try:
        frame = read(path)
    except DataError as error:
        assert str(error).endswith((".", "}"))
    else:
        assert len(frame) and frame.columns.is_unique
