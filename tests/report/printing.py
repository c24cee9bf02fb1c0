"""What would keep a figure from being printed as it is."""

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.transforms import Affine2D

from gjamclust.report.figures.style import MM, styled


class _TextRecorder(RendererAgg):
    """Notes every line of text as it is drawn, with its size in points and its outline in pixels."""

    def __init__(self, figure):
        super().__init__(*figure.bbox.size, figure.dpi)
        self.texts = []

    def draw_text(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
        width = self.get_text_width_height_descent(s, prop, ismath)[0]
        points = prop.get_size_in_points()
        height = 0.76 * self.points_to_pixels(points)  # That of a capital.
        place = Affine2D().rotate_deg(angle).translate(x, self.height - y)
        outline = place.transform([(0, 0), (width, 0), (width, height), (0, height)])
        if s.strip():
            self.texts.append((s, points * (0.7 if ismath and "^" in s else 1), outline))


def drawn_texts(figure):
    with styled():
        recorder = _TextRecorder(figure)
        figure.draw(recorder)
    return recorder.texts


def _overlap(first, second):
    """Two rectangles overlap unless a side of one separates them."""
    sides = np.r_[np.diff(first[:3], axis=0), np.diff(second[:3], axis=0)]
    one, other = first @ sides.T, second @ sides.T
    return bool(np.all((one.min(axis=0) < other.max(axis=0)) & (other.min(axis=0) < one.max(axis=0))))


def faults(figure, width=180, height=240):
    """On a page of this size in mm."""
    texts, size = drawn_texts(figure), figure.get_size_inches() / MM
    found = [f"{size[0]:.0f} by {size[1]:.0f} mm"] if np.any(size > [width + 0.01, height + 0.01]) else []
    found += [f"{text!r} has {points:.1f} pt" for text, points, _ in texts if points < 7]
    found += [f"{text!r} is clipped" for text, _, at in texts if at.min() < -0.5 or np.any(at > figure.bbox.size + 0.5)]
    corners = np.array([outline for _, _, outline in texts])
    near = (corners.min(axis=1)[:, None] < corners.max(axis=1)).all(axis=2)
    pairs = [(texts[one], texts[other]) for one, other in np.argwhere(np.triu(near & near.T, 1))]
    found += [f"{first[0]!r} covers {second[0]!r}" for first, second in pairs if _overlap(first[2], second[2])]
    return found
