"""What the options of selection and penalties share: `keep`, and the families that they suit."""

from gapfit.design.formula import Factor, Formula, has_dot
from gapfit.design.model_frame import study_formula
from gapfit.errors import StudyError, listing, suggestion
from gapfit.imputation import Options
from gapfit.models import FAMILIES, family_class, family_for
from gapfit.study import Study
from gapfit.study.evaluation import OneOrMore


class SelectionOptions(Options):
    """`keep` names the variables or terms that are neither dropped nor shrunk."""

    keep: OneOrMore[str] = ()

    def check(self, study: Study) -> None:
        formula, family = study_formula(study), family_for(study)
        if formula.random:
            raise StudyError("selection and penalties take no random term. Remove it, or use fit: ml.")
        if not family.has_deviance:
            suited = listing([name for name in FAMILIES if family_class(name).has_deviance], len(FAMILIES))
            raise StudyError(
                f"selection and penalties cannot fit {family.title}. They take the families {suited}. Use fit: ml."
            )
        if not has_dot(study.formula or "."):
            self.kept_terms(formula)

    def kept_terms(self, formula: Formula) -> set[int]:
        """The positions of the terms that `keep` names, and of the terms that those contain.

        A variable stands for the terms that are made of it alone or, if there are none, for all that it is in.
        """
        terms = formula.terms
        variables = [{name for factor in term for name in factor.expression.variables} for term in terms]
        labels, named = [term_label(term) for term in terms], list[int]()
        for name in self.keep:
            alone = [k for k, label in enumerate(labels) if variables[k] == {name} or _same_term(label, name)]
            if not (found := alone or [k for k, names in enumerate(variables) if name in names]):
                known = dict.fromkeys((*formula.predictors, *labels))
                raise StudyError(f"keep names {name!r}, which is not in the formula. {suggestion(name, known)}")
            named += found
        return {k for k, term in enumerate(terms) if any(set(term) <= set(terms[other]) for other in named)}


def term_label(term: tuple[Factor, ...]) -> str:
    """A formula term's name, which is its design columns' `group`."""
    return ":".join(factor.label for factor in term)


def _same_term(a: str, b: str) -> bool:
    return sorted(a.replace(" ", "").split(":")) == sorted(b.replace(" ", "").split(":"))
