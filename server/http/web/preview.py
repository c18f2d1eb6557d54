"""An image as the service reads it, for the page to draw on.

Browsers cannot show every format, and each ignores some of the ways in which a file says which side is up.
"""

import base64
import io

from PIL import Image
from pydantic import Field

from ....frontend.spec import InputSpec, whole_picture
from ....runtime.results import Answer
from ....runtime.tasks.task import ReadImage, TaskOptions
from ....runtime.tasks.view import picture

LONGEST = 1200  # pixels: a card's picture on a screen of double density


class Preview(Answer):
    jpeg: str = Field(description=f"The whole upright image, at most {LONGEST} pixels a side, in base64")


class PreviewOptions(TaskOptions):
    def spec_for(self, spec: InputSpec, width: int, height: int) -> InputSpec:
        zoom = min(LONGEST / max(width, height), 1)
        return whole_picture(max(round(height * zoom), 1), max(round(width * zoom), 1))


def preview_of(image: ReadImage, _: PreviewOptions) -> Preview:
    file = io.BytesIO()
    Image.fromarray(picture(image.resample(image.spec), image.spec)).save(file, "JPEG", quality=90)
    return image.answer(Preview, jpeg=base64.b64encode(file.getvalue()).decode())
