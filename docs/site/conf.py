"""Sphinx's settings. From the root of a clone: `sphinx-build -W -c docs/site . build/site`.

The source folder is the root, so the relative links between the README and the pages work both on the site and in the
repository. The pages stay plain Markdown: the navigation, which needs Sphinx's syntax, is added here.
"""

import sys
from pathlib import Path

from sphinx.application import Sphinx

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parents[1]), str(HERE)]  # describe this clone, not an installed copy

# The sidebar. A page that is missing here fails the build.
SECTIONS = {
    "Guide": [
        "docs/porting",
        "docs/autograd",
        "docs/transforms",
        "docs/operators",
        "docs/sparse",
        "docs/functionalize",
        "docs/compile",
        "docs/control_flow",
        "docs/complex",
        "docs/fft",
        "docs/nn",
        "docs/subclasses",
        "docs/training",
        "docs/precision",
        "docs/checkpoints",
        "docs/tensorboard",
        "docs/linalg",
        "docs/special",
        "docs/distributions",
        "docs/kernels",
        "docs/gpu",
        "docs/distributed",
    ],
    "Reference": ["docs/api", "docs/differences", "docs/limits", "docs/performance"],
    "Development": ["docs/architecture", "CONTRIBUTING", "CHANGELOG"],
}

project = "numtensor"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "api_reference"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md", "docs/api/*.rst"]
exclude_patterns = [".*", "build"]
templates_path = ["templates"]

myst_heading_anchors = 3  # links to headings work as they do on GitHub
smartquotes = False
default_role = "literal"  # docstrings put code between single backticks

add_module_names = False
autoclass_content = "both"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # annotations name internal aliases
autosummary_generate = False  # api_reference writes a page for each namespace, not for each name
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "numtensor"
html_additional_pages = {"index": "index.html"}
html_css_files = ["site.css"]
html_static_path = ["static"]
html_copy_source = False
html_show_copyright = False


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        for caption, pages in SECTIONS.items():
            source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
