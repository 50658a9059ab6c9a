"""The manual's examples run, its links lead somewhere, and it names every setting."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gapfit.fitting import FITS, variants_of
from gapfit.imputation import METHODS
from gapfit.models import FAMILIES, family_class
from gapfit.study import ColumnSettings, Source, Study
from gapfit.study.evaluation import ComparisonSettings, SimulationSettings
from gapfit.study.operations import DriftSettings, MonitoringSettings, PublishSettings, Schedule

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in ("python", "console")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registries = [(each, dict(each)) for each in (METHODS, FITS, FAMILIES)]
    names = {"__name__": "__main__"}
    try:
        for language, code in examples(page):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
                continue
            for command in re.findall(r"^\$ gapfit (.*)", code, re.MULTILINE):
                done = subprocess.run(
                    [sys.executable, "-m", "dagster_gapfit.cli", *shlex.split(command)], capture_output=True
                )
                assert done.returncode == 0, done.stderr.decode()
    finally:
        for registry, before in registries:
            registry.clear()
            registry.update(before)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_setting_is_documented():
    options = [variants_of(Study(variants={name: {}}))[name].method.options for name in METHODS]
    options += [family_class(name).Options for name in FAMILIES]
    blocks = [
        Study,
        Source,
        ColumnSettings,
        ComparisonSettings,
        SimulationSettings,
        Schedule,
        PublishSettings,
        DriftSettings,
        MonitoringSettings,
    ]
    manual = "".join(page.read_text() for page in PAGES)
    keys = {key for block in (*blocks, *options) for key in block.model_fields}
    assert [key for key in sorted(keys) if not re.search(rf"[`.]{key}[`:]|\b{key}: ", manual)] == []
