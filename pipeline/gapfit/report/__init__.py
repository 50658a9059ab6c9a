"""The `report` stage: one self-contained HTML file that says which answer to trust, and shows the evidence."""

from gapfit.report.document import Report, build_report, profile_report

__all__ = ["Report", "build_report", "profile_report"]
