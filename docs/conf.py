"""Sphinx's settings. `make docs` builds the manual, and runs every example in the gallery."""

import sktpp

project, release, copyright = "sktpp", sktpp.__version__, "the sktpp developers"
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"demo\.py",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "sktpp"
html_show_sourcelink = False
html_sidebars = {"quickstart": [], "benchmarks": [], "changelog": []}
html_theme_options = {
    "navbar_align": "left",
    "secondary_sidebar_items": {"generated/*": ["page-toc"], "benchmarks": ["page-toc"]},
}
toc_object_entries_show_parents = "hide"


def skip_stock_methods(app, what, name, member, skip, options):
    """Leave scikit-learn's own methods to its manual, whose cross-references they use."""
    return skip or (getattr(member, "__module__", None) or "").startswith("sklearn") or None


def setup(app):
    app.connect("autodoc-skip-member", skip_stock_methods)
