"""Plotting training curves."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def draw_curves(histories: Mapping[str, Sequence[dict[str, Any]]]) -> bytes:
    """Plot each run's loss and val mAP by epoch, and return the figure as PNG bytes.

    `histories` maps each run's name to its rows of metrics, one per epoch.
    """
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((11, 3.6), layout="constrained")
        for axes, key in zip(figure.subplots(1, 2), ("loss", "val_mAP"), strict=True):
            for number, history in enumerate(histories.values()):
                rows = [row for row in history if row.get(key) is not None]
                style = f"C{number % 10}.{('-', '--', ':')[number // 10 % 3]}"
                axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], style)
            axes.set(xlabel="epoch", ylabel=key.replace("_", " "))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(axes.lines, list(histories), loc="outside right upper", fontsize=7, frameon=False)
        stream = io.BytesIO()
        figure.savefig(stream, format="png", dpi=130)
    return stream.getvalue()
