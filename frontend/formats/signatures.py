"""Which format a file has, from its first bytes."""

from ...common.errors import UnsupportedImage

NAMES = "JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF"
SIGNATURE_BYTES = 256  # `identify` reads no more
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)
_SIGNATURES = {
    "JPEG": b"\xff\xd8",
    "PNG": PNG_SIGNATURE,
    "GIF": (b"GIF87a", b"GIF89a"),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
_BRANDS = {  # in this order, since the last two are in AVIF files too
    "AVIF": {b"avif", b"avis"},
    "HEIC": {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"},
}
_REFUSED = {
    b"8BPS": "a Photoshop image",
    b"\0\0\0\x0cjP": "a JPEG 2000 image",
    b"\0\0\0\x0cJXL": "a JPEG XL image",
    b"\xff\x0a": "a JPEG XL image",
    b"%PDF": "a PDF document",
    b"PK\3\4": "a ZIP archive",
    b"<": "HTML, SVG or XML text",
    b"{": "JSON text",
    b"/9j/": "base64 text",
    b"data:": "base64 text",
    b"http": "a URL",
}


def identify(data: memoryview) -> str:
    """The format, by content: names and declared types are often wrong."""
    start = bytes(data[:SIGNATURE_BYTES])
    for kind, signature in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "WebP"
    if start[:2] == b"BM" and int.from_bytes(start[14:18], "little") in _BMP_HEADER_SIZES:  # or it is text
        return "BMP"
    if start[4:8] == b"ftyp":
        brands = {start[at : at + 4] for at in range(8, min(int.from_bytes(start[:4]), len(start)), 4)}
        for kind, known in _BRANDS.items():
            if brands & known:
                return kind
    found = next((name for magic, name in _REFUSED.items() if start.lstrip().startswith(magic)), None)
    what = f"{found}, not" if found else "not"
    raise UnsupportedImage(f"the file is {what} a {NAMES} image; send the bytes of one of those")
