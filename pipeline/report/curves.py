"""Training's history as lines ready to draw."""

from typing import Any

import numpy as np

_MAX_POINTS = 200


def curves(history: dict[str, list[list[float | None]]]) -> list[dict[str, Any]]:
    """Each series with its ranges, and its points scaled into the unit square. Long ones are averaged."""
    drawn = []
    for name, series in history.items():
        points = np.array(series, float).reshape(-1, 2)
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            continue
        (first, _), (last, final) = points[[0, -1]].tolist()
        parts = np.array_split(points, min(len(points), _MAX_POINTS))
        points = np.array([part.mean(axis=0) for part in parts])
        low, span = points.min(axis=0), np.ptp(points, axis=0)
        scaled = np.divide(points - low, span, out=np.full_like(points, 0.5), where=span > 0)
        drawn.append(
            {
                "name": name,
                "steps": [int(first), int(last)],
                "values": [low[1], low[1] + span[1]],
                "final": final,
                "points": scaled.round(3).tolist(),
            }
        )
    return drawn
