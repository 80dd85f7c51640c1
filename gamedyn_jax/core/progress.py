"""Progress bars for long work."""

import sys

from tqdm.auto import tqdm


def progress_bar(total: int | None, description: str, enabled: bool = True) -> tqdm:
    """A bar that shows in terminals and notebooks, and stays quiet when output is piped."""
    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(total=total, desc=description, disable=not (enabled and watched), leave=False)
