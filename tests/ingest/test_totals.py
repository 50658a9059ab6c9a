import pytest

import gapfit
from gapfit.errors import GapfitWarning
from gapfit.ingest import batches, ingest
from gapfit.study import Source


@pytest.mark.parametrize(("last", "rows", "said"), [("Total,8000,45", 4, "kept"), ("Total,600.5,45", 3, "skipped")])
def test_a_last_row_is_dropped_only_if_it_sums_a_column(tmp_path, last, rows, said):
    path = tmp_path / "claims.csv"
    path.write_text(f"loss,paid,age\nPartial,100,30\nPartial,200.5,41\nPartial,300,52\n{last}\n")
    with pytest.warns(GapfitWarning, match=said):
        assert len(gapfit.read(path)) == rows
    source = Source.parse(path)
    assert sum(map(len, batches(source, ingest(source).reading, ["paid"]))) == rows


def test_reading_warns_of_merged_levels(tmp_path):
    (tmp_path / "jobs.csv").write_text("job,age\nOffice,1\nOffice,2\nOFFICE,3\n")
    with pytest.warns(GapfitWarning, match="job"):
        gapfit.read(tmp_path / "jobs.csv")
