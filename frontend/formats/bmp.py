"""BMP, with the fourth byte of a pixel read as viewers read it."""

import io

from PIL import BmpImagePlugin, Image

from ...common.errors import ImageTooLarge, cut_short
from ..limits import MAX_RLE_PIXELS


class _Bmp(BmpImagePlugin.BmpImageFile):
    """Writers put either alpha or zeros in that byte, whatever the header says."""

    def _open(self) -> None:
        super()._open()
        (tile,) = self.tile
        assert isinstance(tile.args, tuple)
        if tile.args[0] == "BGRX" and self.info["compression"] == self.COMPRESSIONS["RAW"]:
            self._mode, self.tile = "RGBA", [tile._replace(args=("BGRA", *tile.args[1:]))]

    def load_end(self) -> None:
        if self.mode == "RGBA" and self.im.getbbox(True) is None:
            self.im.fillband(3, 255)


def open_bmp(data: memoryview) -> Image.Image:
    image = _Bmp(io.BytesIO(data))
    (tile,) = image.tile
    assert isinstance(tile.args, tuple)
    if tile.codec_name == "raw":
        if tile.offset + tile.args[1] * (image.height - 1) >= len(data):
            raise cut_short("BMP")
    elif image.width * image.height > MAX_RLE_PIXELS:
        raise ImageTooLarge(f"a run-length coded BMP may have {MAX_RLE_PIXELS // 10**6} megapixels; save it as PNG")
    return image
