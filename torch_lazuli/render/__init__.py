"""A diagnosis as text for a terminal, as JSON, or as one HTML page."""

from torch_lazuli.render.data import as_json
from torch_lazuli.render.page import as_html
from torch_lazuli.render.text import as_text

__all__ = ["as_html", "as_json", "as_text"]
