"""Sphinx's settings for the site that `make docs` builds. It needs no network."""

import gc
import re
import sys
from pathlib import Path

import imperative

DOCS = Path(__file__).parent
sys.path.append(str(DOCS))

# Sphinx keeps millions of nodes, and collecting as often as usual would double its time.
gc.set_threshold(100_000, 50, 100)

project = html_title = "imperative"
release = imperative.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "docstring_links",
    "reference_pages",
]

# Pages are plain Markdown, and link to headings as they would on GitHub.
myst_heading_anchors = 4

# Docstrings are reStructuredText, with code in single backticks.
default_role = "code"
add_module_names = False
autodoc_docstring_signature = False
autodoc_typehints = "none"
autodoc_use_type_comments = False
autosummary_generate = False
napoleon_numpy_docstring = False
toc_object_entries = False  # the summary tables list them

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_search_scorer = str(DOCS / "search_scorer.js")
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False


def _link_to_files(app, page, source):
    """The README opens the front page, and links to files outside docs/ download them."""
    if page == "index":
        readme = re.sub(r"\]\((?!#|\w+:)", "](../", (DOCS.parent / "README.md").read_text())
        source[0] = readme.replace("](../docs/", "](") + source[0]
    if "/" not in page:
        source[0] = source[0].replace("](../README.md", "](index.md").replace("](../", "](path:../")


def setup(app):
    app.connect("source-read", _link_to_files)
