"""The manual as a site: `sphinx-build -W docs build/site`, with the extra `docs`."""

import re
from enum import EnumMeta
from pathlib import Path

import fdx

project = "fdx"
release = fdx.__version__
copyright = "the fdx authors"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
smartquotes = False  # Quoted text in a docstring is usually a Python string.

default_role = "py:obj"  # In a docstring, `name` is a link if fdx has that name, and else code.
autodoc_default_options = {"members": True}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # Most arguments take any object. The docstrings say which.
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fdx {release}"
html_show_sourcelink = html_copy_source = False


def unlink_folders(app, page, source):
    """A link to a file of the checkout becomes a download. One to a folder can only be named."""

    def replace(link):
        return f"`{link[1]}`" if (Path(app.srcdir).parent / link[1]).is_dir() else link[0]

    source[0] = re.sub(r"\[[^\]]*\]\(\.\./([^)]+)\)", replace, source[0])


def link_to_front_page(app, path, page, source):
    source[0] = source[0].replace("](README.md", "](index.md")


def hide_made_up_docstrings(app, kind, name, member, skip, options):
    return True if str(member.__doc__).startswith("Alias for field") else None  # By namedtuple.


def list_enum_members(app, kind, name, member, options, lines):
    if isinstance(member, EnumMeta):
        lines += ["", f":Members: {', '.join(f'``{key}``' for key in member.__members__)}", ""]


def setup(app):
    app.connect("autodoc-skip-member", hide_made_up_docstrings)
    app.connect("autodoc-process-docstring", list_enum_members)
    app.connect("include-read", link_to_front_page)
    app.connect("source-read", unlink_folders)
