"""The sections of a study's report, in order. A new section is one function and one line here.

The main part is what a reviewer reads and signs, so it keeps to a few pages however wide the table is. The appendix
has the evidence in full. A section that returns no blocks is left out.
"""

from collections.abc import Callable

from gapfit.report import overview, variants
from gapfit.report.blocks import Block
from gapfit.report.contributions import describe_scorecards
from gapfit.report.effects import describe_all_relativities, describe_effects
from gapfit.report.evaluation import describe_by_holes, describe_held_out, describe_simulation
from gapfit.report.findings import Findings
from gapfit.report.limits import describe_limits
from gapfit.report.missingness import describe_profile
from gapfit.report.provenance import describe_reproduction
from gapfit.report.selection import describe_selection
from gapfit.report.validation import describe_every_band, describe_fit_to_outcomes
from gapfit.report.verdict import describe_verdict

Section = Callable[[Findings], list[Block]]

MAIN: dict[str, Section] = {
    "Model and data": overview.describe_model,
    "Verdict": describe_verdict,
    "Coefficients": variants.describe_chosen,
    "Effects": describe_effects,
    "Model for prediction": variants.describe_chosen_learner,
    "Scorecard": lambda found: describe_scorecards(found.results),
    "Validation": lambda found: [
        *describe_held_out(found.results["comparison"]),
        *describe_fit_to_outcomes(found.results["comparison"]),
    ],
    "Limits": describe_limits,
    "Decisions": overview.describe_decisions,
    "Sign-off": overview.describe_sign_off,
}

APPENDIX: dict[str, Section] = {
    "Missingness": lambda found: describe_profile(found.results["profile"]),
    "Checks": overview.describe_checks,
    "Variants": variants.describe_variants,
    "Relativities": describe_all_relativities,
    "Comparison": lambda found: describe_by_holes(found.results["comparison"]),
    "Every band": lambda found: describe_every_band(found.results["comparison"]),
    "Groups": variants.describe_group_effects,
    "Learners": variants.describe_other_learners,
    "Contributions": variants.describe_other_contributions,
    "Selection": lambda found: describe_selection(*(found.results[f"fits/{name}"] for name in found.ran)),
    "Imputation": variants.describe_imputations,
    "Sensitivity": variants.describe_sensitivity,
    "Simulation": lambda found: (
        describe_simulation(found.results["simulation"]) if found.results.study.simulation else []
    ),
    "Reproduction": describe_reproduction,
}
