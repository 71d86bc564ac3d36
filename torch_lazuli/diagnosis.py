"""A report that can print itself."""

from torch_lazuli import render
from torch_lazuli.report import Activity, Cause, Finding, Report, Site, Step

__all__ = ["Activity", "Cause", "Diagnosis", "Finding", "Site", "Step"]


class Diagnosis(Report):
    """Why a run was slow. `str()` gives it as text."""

    def __str__(self) -> str:
        return render.as_text(self)
