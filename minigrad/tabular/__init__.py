"""From a table to a good model, with no settings. `docs/your-own-data.md` describes it."""

from minigrad.tabular.fitting import fit
from minigrad.tabular.model import Model, load
from minigrad.tabular.report import Report

__all__ = ["Model", "Report", "fit", "load"]
