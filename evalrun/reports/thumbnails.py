"""Small copies of the failures' images, for the page. A concealed row names no file, and so has none."""

import io
import warnings
from base64 import b64encode
from pathlib import Path

from evalrun.data.attachments import IMAGE_FORMATS, locate
from evalrun.data.cells import BadCell
from evalrun.records import Result, Setup
from evalrun.records.attachments import attachments_in, read_unchanged

SIDE = 240  # pixels
MOST_BYTES = 2_000_000  # of all on one page
MOST_FILES = 300  # to open, since a photo takes a while to decode
MOST_IN_A_ROW = 4


class Thumbnails:
    """A run file may come from anywhere, so a file is shown only if it has the hash that the run recorded."""

    def __init__(self, setup: Setup) -> None:
        files = setup.config.settings.dataset.get("files")
        self._folder = (Path(setup.config.file).parent / str(files)).resolve() if files else None
        self._bytes_left = MOST_BYTES
        self._files_left = MOST_FILES

    def of(self, result: Result) -> list[str]:
        """As data URLs, for as long as there is room."""
        if self._folder is None or result.passed:
            return []
        urls = []
        attached = [one for cell in result.input.values() for one in attachments_in(cell)]
        for one in attached[:MOST_IN_A_ROW]:
            if self._bytes_left <= 0 or not self._files_left:
                break
            self._files_left -= 1
            url = _thumbnail(self._folder, str(one["attachment"]), one["sha256"])
            self._bytes_left -= len(url)
            if url and self._bytes_left >= 0:
                urls.append(url)
        return urls


def _thumbnail(folder: Path, name: str, sha256: str) -> str:
    """Empty for a PDF, and for an image that is gone, changed or damaged."""
    try:
        data = read_unchanged(locate(folder, name), sha256)
    except BadCell:
        return ""
    try:
        return f"data:image/jpeg;base64,{b64encode(_shrunk(data)).decode()}" if data else ""
    except Exception:  # Pillow has no one error for a file that it cannot decode
        return ""


def _shrunk(data: bytes) -> bytes:
    """Drawn anew, which leaves behind a photo's place and time."""
    from PIL import Image, ImageOps

    with (
        warnings.catch_warnings(action="ignore"),
        Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as image,
    ):
        image.draft("RGB", (SIDE, SIDE))
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    upright.thumbnail((SIDE, SIDE))
    on_white = Image.new("RGB", upright.size, "white")
    on_white.paste(upright, mask=upright)
    on_white.save(saved := io.BytesIO(), "JPEG", quality=70)
    return saved.getvalue()
