"""The switch for every use of a framework's private interfaces."""

import os

SHORTCUTS_ALLOWED = os.environ.get("FDX_SHORTCUTS", "1") != "0"
