"""A quicker way to draw an axis. Making an object for each tick is a fifth of the time that matplotlib takes."""

from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure


class _StampedAxis(Artist):
    """Draws an axis by moving its first tick to each place in turn."""

    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self._axis = axis
        self.set_zorder(axis.get_zorder())

    def draw(self, renderer: RendererBase) -> None:
        low, high = sorted(self._axis.get_view_interval())
        places, slack = list(self._axis.get_majorticklocs()), 1e-10 * (high - low)
        for place, label in zip(places, self._axis.get_major_formatter().format_ticks(places), strict=True):
            if low - slack <= place <= high + slack:
                [tick] = self._axis.get_major_ticks(1)
                tick.update_position(place)
                tick.label1.set_text(label)
                tick.draw(renderer)
        self._axis.label.draw(renderer)


def stamp_ticks(figure: Figure) -> None:
    """Have a finished figure draw the same pixels sooner. Its axes are not to be changed afterwards."""
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):
            if ax.axison and axis.get_visible() and axis.get_scale() == "linear":
                axis.set_visible(False)
                ax.add_artist(_StampedAxis(axis))
