"""The `profile` stage: what is missing, in which patterns, and what predicts it."""

from gapfit.profiling.build import build_profile
from gapfit.profiling.result import McarTest, Profile

__all__ = ["McarTest", "Profile", "build_profile"]
