"""Where labelling tools depart from COCO's conventions."""

import math
from typing import Any

import numpy as np

from ...frontend.formats.pillow import Outline
from ...frontend.geometry import is_transposed
from .regions import Box
from .schema import Annotation, CocoFile

_DATUMARO_LICENSES = [{"name": "", "id": 0, "url": ""}]  # CVAT exports through Datumaro


def is_label_studio(content: CocoFile) -> bool:
    """Its export of brush labels is "Label Studio Converter", and keeps to COCO's conventions."""
    return _fields(content.get("info")).get("contributor") == "Label Studio"


def label_studio_frame(annotation: Annotation, frame: Outline) -> Outline:
    """It shows photos upright, but states their stored size, and scales polygons to that and rectangles to the other.

    `frame` is the picture that the stated size implies.
    """
    if is_transposed(frame.orientation) and not annotation.get("segmentation"):
        return Outline(frame.width, frame.height, 1)
    return Outline(frame.height, frame.width, 1)


def as_drawn(content: CocoFile, annotation: Annotation, frame: Outline) -> Annotation:
    """The annotation in COCO's own terms. A box that is left out has to be taken from the outline."""
    attributes, segmentation = _fields(annotation.get("attributes")), annotation.get("segmentation")
    from_cvat = "occluded" in attributes or content.get("licenses") == _DATUMARO_LICENSES
    changed, box, angle = annotation.copy(), annotation.get("bbox"), _degrees(attributes.get("rotation"))
    if from_cvat and isinstance(segmentation, dict):  # it marks every brush mask and ellipse as a crowd
        changed["iscrowd"] = attributes.get("is_crowd") is True
    if isinstance(segmentation, list) and all(isinstance(each, list) and len(each) == 2 for each in segmentation):
        changed["segmentation"] = segmentation and [segmentation]  # one polygon, as a list of points
    if box and angle % 180:
        changed["bbox"] = None if segmentation else _around_rotated(box, angle, frame)
    elif box and segmentation and not any(box[2:]):
        changed["bbox"] = None
    return changed


def _around_rotated(box: Box, degrees: float, frame: Outline) -> Box:
    """CVAT gives the box before its turn about its own centre. This one holds it afterwards, within the image."""
    corner, sides = np.reshape(box, (2, 2))
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    reach = (cos * sides + sin * sides[::-1]) / 2
    start, end = ((corner + sides / 2 + way * reach).clip(0, (frame.width, frame.height)) for way in (-1, 1))
    return tuple(np.r_[start, end - start].tolist())


def _degrees(rotation: Any) -> float:
    try:
        degrees = float(rotation)
    except (TypeError, ValueError):  # none, or a user's own attribute of that name
        return 0
    if not math.isfinite(degrees):
        raise ValueError(f"expected a rotation in degrees, got {rotation}")
    return degrees


def _fields(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
