"""Files with no header or separated by spaces, and text that only resembles numbers or dates."""

import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from ruamel.yaml import YAML

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, StudyError
from gapfit.ingest import batches, ingest, read
from gapfit.ingest.draft import draft_study
from gapfit.ingest.reading import ColumnReading, Reading
from gapfit.study import Source
from outside import shared_file


def column(values):
    return "n,x\n" + "".join(f"{row},{value}\n" for row, value in enumerate(values))


@pytest.mark.parametrize(
    "text",
    [
        "41,Private,HS\n35,State,BA\n52,Self,BA\n",
        "p,x,s\ne,x,s\np,b,y\n",
        "?,7,a,b,c\n3,8,d,e,f\n4,9,g,h,i\n",
        "2019,Private,Male\n2020,Private,Female\n2021,State,Male\n",
        "1.5 2 ?\n2.5 3 4\n3.5 4 5\n",
    ],
)
def test_a_first_record_is_never_taken_for_the_header(save, text):
    with pytest.raises(DataError, match="header: false"):
        read(save(text))
    frame = read(save(text), header=False, missing_tokens=["?"])
    assert len(frame) == 3 and list(frame)[:2] == ["column_1", "column_2"]


@pytest.mark.parametrize("text", ["id,age,1\n7,30,0\n8,40,1\n", "land,2019,2020\nA,1,2\nB,3,4\n", "a,y\na,1\nb,2\n"])
def test_odd_headers_are_headers(save, text):
    assert list(read(save(text))) == text.split("\n")[0].split(",")


def test_names_stand_for_a_header_or_replace_one(save):
    assert read(save("\ufeff1,\n3,4\n"), names=["a", "b"])["a"].tolist() == [1, 3]
    assert read(save("| from the 1994 census\n1,2\n3,4\n"), names=["a", "b"])["a"].tolist() == [1, 3]
    assert read(save("1,2\n3,4\n"), names=["a", "b"], header=True)["a"].tolist() == [3]
    assert list(read(save("1,2\n3,4\n"), header=True)) == ["1", "2"]
    with pytest.raises(DataError, match="2 columns, but the source has 3 names"):
        read(save("1,2\n3,4\n"), names=["a", "b", "c"])
    with pytest.raises(StudyError, match="no header_row"):
        read(save("1,2\n3,4\n"), header=False, header_row=1)


def test_a_workbook_may_lack_a_header(tmp_path):
    pd.DataFrame([[1, "a"], [2, "b"]]).to_excel(tmp_path / "x.xlsx", header=False, index=False)
    assert read(tmp_path / "x.xlsx", names=["n", "x"]).to_dict("list") == {"n": [1, 2], "x": ["a", "b"]}


def test_a_file_with_no_header_is_drafted(save, tmp_path):
    path = save("".join(f"{n * 7 % 11},{'ab'[n % 2]},{n % 3 / 2}\n" for n in range(20)))
    source = YAML(typ="safe").load(draft_study(path, tmp_path))["source"]
    assert read({**source, "path": path}).shape == (20, 3)


@pytest.mark.parametrize(
    "text",
    [
        'y car mpg\n1 "ford t" 18.5\n0 vw NA\n1 vw 30\n',
        '  y   car       mpg \r\n  1   "ford t"  18.5\r\n  0   vw        NA\r\n\r\n  1   vw        30  \r\n',
        '"y" "car" "mpg"\n"1" 1 "ford t" 18.5\n"2" 0 "vw" NA\n"3" 1 "vw" 30\n',
    ],
)
def test_spaces_separate_columns(save, text):
    clean = read(save("y,car,mpg\n1,ford t,18.5\n0,vw,\n1,vw,30\n", "clean.csv"))
    pd.testing.assert_frame_equal(read(save(text)), clean)
    pd.testing.assert_frame_equal(read(save(text.replace(" 30", "\t30")), separator="space"), clean)


def test_a_tab_beside_lined_up_numbers_is_more_space(save):
    rows = "".join(f'{18 + i}.0   {4 + i % 2}   {307 - i}.5\t"car no {i}"\n' for i in range(12))
    frame = read(save(rows), header=False, names=["mpg", "cylinders", "size", "name"])
    assert list(frame.iloc[1]) == [19, 5, 306.5, "car no 1"]
    assert list(read(save("site\tsales\nplot 1  2\t10\nplot 3  4\t20\n"))) == ["site", "sales"]


@pytest.mark.parametrize("text", ["full name\nAnn Lee\nBo Chen\n", "net weight\n70.5 kg\n81 kg\n"])
def test_one_column_with_spaces_stays_one(save, text):
    assert read(save(text)).shape == (2, 1)


@pytest.mark.parametrize(("row", "words"), [("5", "Row 4 .* 1 fields"), ('5 "6', "row 4 .* never closed")])
def test_a_broken_row_between_spaces_is_named(save, row, words):
    with pytest.raises(DataError, match=words):
        read(save(f"a b\n1 2\n3 4\n{row}\n7 8\n"), separator="space")


TEXT_COLUMNS = {
    "tickets": [f"PC {17000 + n}" if n % 9 == 0 else f"{17000 + n}" for n in range(90)],
    "diagnoses": [f"V{n}" if n % 20 == 0 else f"{250 + n}.1" for n in range(90)],
    "stock codes": [f"{85000 + n}{'A' * (n % 9 == 0)}" for n in range(90)],
    "masked codes": [f"{n}xx" for n in range(300, 330)],
    "padded codes": [f"{n:03}A" for n in range(30)],
    "dotted times": [f"{hour:02}.{minute:02}.00" for hour in range(24) for minute in range(0, 60, 10)],
    "hours": [f"{hour} {half}" for half in ("am", "pm") for hour in range(1, 13)],
}


@pytest.mark.parametrize("kind", TEXT_COLUMNS)
def test_what_only_resembles_numbers_or_dates_stays_as_written(save, kind):
    assert list(read(save(column(TEXT_COLUMNS[kind])))["x"]) == TEXT_COLUMNS[kind]


@pytest.mark.parametrize("strays", [["12k", "15k", "20k"], ["<5", "<10", ">900"], ["about 5", "about 7", "over 9"]])
def test_amounts_with_remarks_are_no_identifiers(save, strays):
    with pytest.raises(DataError, match="holds numbers, but also"):
        read(save(column([*range(40), *strays])))


def test_a_dotted_time_after_a_date(save):
    assert read(save(column(["13/03/2004 18.30.05"])))["x"][0] == pd.Timestamp("2004-03-13 18:30:05")


def test_a_trained_model_reads_new_data_as_it_learned_to(save):
    learned = {
        "zip": ColumnReading("number", unit="xx", span=(10, 990)),
        "job": ColumnReading("level", levels=("?", "State")),
        "no2": ColumnReading("number", span=(-200, 200)),
    }
    path = save("017xx,?,-200\n" * 9 + "389xx,State,50\n")
    (frame,) = batches(Source(path=path, names=tuple(learned)), Reading(learned), list(learned))
    assert frame.iloc[0].tolist() == [17, "?", -200]


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    book.active.append(["=1+1"])
    sheet = book.create_sheet("R&D")
    for row in rows:
        sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def test_a_merged_cell_is_the_value_of_each_of_its_rows(tmp_path):
    rows = [["Premiums"], ["region", "n", "x"], ["North", 1, 5], [None, 2, 6], [None, 3, 7], ["South", 4], [None, 5, 8]]
    raw = ingest(Source(path=workbook(tmp_path / "x.xlsx", rows, ["A1:C1", "A3:A4", "B6:C6", "A6:A9"])))
    assert raw.frame["region"].astype(TEXT).fillna("").tolist() == ["North", "North", "", "South", "South"]
    assert raw.frame["x"].count() == 4
    assert "merged_cells" in {event.kind for event in raw.events}


@pytest.mark.parametrize(
    ("saved", "values"), [(b"><f>A3*2</f><v>4</v>", [2, 4, 6]), (b' t="str"><f>""</f><v></v>', [2, 0, 6])]
)
def test_a_formula_needs_its_saved_value(tmp_path, saved, values):
    path = workbook(tmp_path / "x.xlsx", [["a", "b"], [1, 2], [2, "=A3*2"], [3, 6]])
    with pytest.raises(DataError, match="no saved value, in 'B3'"):
        read(path)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"><f>A3.*?(?=</c>)", saved, old.read(name)))
    assert read(tmp_path / "saved.xlsx")["b"].fillna(0).tolist() == values


def case(name):
    return shared_file("cases", "files", name)


def test_files_after_public_ones_read():
    with pytest.raises(DataError, match="header: false"):
        read(case("no_header.csv"))
    assert read(case("no_header.csv"), header=False).shape == (4, 5)
    assert list(read(case("space_separated.txt"))) == ["y", "age", "pulse"]
    assert read(case("masked_zip.csv"))["zip"].str.fullmatch(r"\d{3}xx").all()
    assert read(case("dotted_times.csv"))["Time"][18] == "18.00.00"
    assert list(read(case("merged_cells.xlsx"))["region"]) == ["North"] * 3 + ["South"] * 3


def test_tickets_are_left_out_of_the_dot():
    frame = ingest(Source(path=str(case("ticket_ids.csv")))).frame
    analysis = gapfit.analyze(frame, "survived ~ .", family="binomial", variants=["listwise"])
    assert list(analysis.tidy()["term"]) == ["Intercept", "age"]


def test_an_open_document_sheet_has_no_merged_ranges_to_ask_for(tmp_path):
    cell = '<table:table-cell office:value-type="string" office:string-value="{}"/>'
    rows = "".join(f"<table:table-row>{cell.format(text)}</table:table-row>" for text in ("job", "Office"))
    with zipfile.ZipFile(tmp_path / "x.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<office:body><table:table table:name="S">{rows}</table:table></office:body>')
    assert read(tmp_path / "x.ods").to_dict("list") == {"job": ["Office"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_of_words_below_the_table_are_skipped(save, encoding, end):
    text = column(range(2000)) + "\n\nTotal amount funded: 460296150\nSource: the lender\n"
    with pytest.warns(gapfit.errors.GapfitWarning, match="below the table were skipped: 2"):
        assert read(save(text.replace("\n", end), encoding=encoding))["x"].tolist() == list(range(2000))


@pytest.mark.parametrize("ending", ["cut short\n", "\n17\n", "\nnot the end\n5,5\n"])
def test_a_short_row_is_not_taken_for_a_footnote(save, ending):
    with pytest.raises(DataError, match="has 1 fields"):
        read(save(column(range(5)) + ending))
