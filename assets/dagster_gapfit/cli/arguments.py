"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gapfit.errors import StudyError

if TYPE_CHECKING:
    from dagster_gapfit.home import Entry

Target = Annotated[
    str | None,
    typer.Argument(metavar="[STUDY.yaml | DATA]", help="A study file or a table; by default, the built-in example."),
]
Formula = Annotated[str | None, typer.Option(help="The model, such as 'y ~ x + z', or 'y ~ .' for all columns.")]
Family = Annotated[str | None, typer.Option(help="gaussian (the default), binomial, poisson, gamma and so on.")]
Variants = Annotated[list[str] | None, typer.Option("--variant", help="A method to run; give it once for each.")]
StoreOption = Annotated[str | None, typer.Option("--store", help="The store's folder or URL, in place of .gapfit.")]
Segment = Annotated[str | None, typer.Option(help="In a study with `segments`, the one that is meant.")]


def is_study_file(target: str) -> bool:
    """Whether an argument names a study, not a table."""
    return target.lower().endswith((".yaml", ".yml"))


def entry_for(
    target: str | None,
    store: str | None = None,
    formula: str | None = None,
    family: str | None = None,
    variants: list[str] | None = None,
) -> "Entry":
    """The study that a command's arguments describe."""
    from dagster_gapfit.home import Entry, example_entry
    from gapfit.graph.loading import STORE_FOLDER, default_name, located

    store = store and located(store, Path.cwd())
    given: dict[str, Any] = {"formula": formula, "family": family, "variants": variants}
    given = {key: value for key, value in given.items() if value}
    if target is None or is_study_file(target):
        if given:
            where = "Name the DATA that it is for." if target is None else f"Set it in {target} instead."
            raise StudyError(f"--{next(iter(given)).removesuffix('s')} goes with a table, not a study. {where}")
        return example_entry(store) if target is None else Entry(str(Path(target).absolute()), store)
    if not formula:
        raise StudyError("A table needs a model, such as --formula 'y ~ .'; a study file's name ends in .yaml.")
    keys = {"name": default_name(target), "source": located(target, Path.cwd()), **given}
    return Entry(keys, store or located(STORE_FOLDER, Path.cwd()))
