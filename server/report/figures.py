"""The style of all figures: each fits one column of a paper, and is legible in grayscale."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import ArrayLike

from .intervals import compute_confidence_interval

COLUMN_WIDTH_IN = 3.5
# Okabe and Ito's palette without its yellow, then a gray and a dark red.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777", "#882255")
MARKERS = "osD^vP<X>"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
STYLE: dict[Any, Any] = {
    "figure.figsize": (COLUMN_WIDTH_IN, 2.7),
    "figure.constrained_layout.use": True,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.columnspacing": 1.2,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's label stays text
}


@contextmanager
def create_figure(path: Path | None = None, **options: Any) -> Iterator[Figure]:
    """Yield a figure in `STYLE`. If `path` is given, save the figure on exit with .pdf and .png appended."""
    with rc_context(STYLE):
        yield (figure := Figure(**options))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})
            figure.savefig(f"{path}.png")


def get_line_style(index: int) -> dict[str, Any]:
    """Return the color, marker and dashes of the curve with this `index`."""
    styles = {"color": COLORS, "marker": MARKERS, "linestyle": DASHES}
    return {key: options[index % len(options)] for key, options in styles.items()}


def draw_line(axes: Axes, index: int, name: str, x: Any, y: Any, low: Any = None, high: Any = None) -> Line2D:
    """Draw the curve with this `index`, and a band from `low` to `high` if they are given."""
    style = get_line_style(index)
    if low is not None:
        axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    return axes.plot(x, y, label=name, markevery=max(1, len(x) // 8), markerfacecolor="white", **style)[0]


def draw_curves(
    axes: Axes, x: Any, samples: Mapping[str, ArrayLike], xlabel: str, ylabel: str, log: bool = False
) -> None:
    """Draw the mean and 95% interval of each array in `samples`, which has the shape (seeds, len(x))."""
    for index, (name, values) in enumerate(samples.items()):
        draw_line(axes, index, name, x, *compute_confidence_interval(values))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if log:
        axes.set_yscale("log", nonpositive="mask")
        bottom, top = axes.get_ylim()
        steps = range(1, 10) if top < 5 * bottom else (1, 2, 5) if top < 1000 * bottom else (1,)
        axes.yaxis.set(
            major_locator=LogLocator(subs=list(steps)), major_formatter="{x:g}", minor_formatter=NullFormatter()
        )


def draw_legend(figure: Figure, columns: int = 3) -> None:
    """Draw the legend of the first axes above the figure, where it hides no curve."""
    lines = [line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_child")]
    figure.legend(lines, [str(line.get_label()) for line in lines], loc="outside upper center", ncols=columns)


def save_plot(
    path: Path, x: Any, samples: Mapping[str, ArrayLike], xlabel: str, ylabel: str, log: bool = False
) -> None:
    """Save one figure of `draw_curves`, with its legend."""
    with create_figure(path) as figure:
        draw_curves(figure.add_subplot(), x, samples, xlabel, ylabel, log)
        draw_legend(figure)
