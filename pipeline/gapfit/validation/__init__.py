"""The `validated` stage: the study's rules for its data, and the user's own Great Expectations suite."""

from gapfit.validation.declared import check_names, required_columns
from gapfit.validation.verdict import Result, Verdict, require_passed, validate, with_values

__all__ = ["Result", "Verdict", "check_names", "require_passed", "required_columns", "validate", "with_values"]
