"""The images and PDFs that Anthropic takes, and the tokens that they count as."""

import math

from evalrun.core.errors import UsageError
from evalrun.records.attachments import File

MOST_IMAGE_BYTES = 10_000_000  # in base64
MOST_REQUEST_BYTES = 32_000_000
MOST_IMAGES = 600
MOST_PAGES = 600
LONGEST_SIDE = 8000  # pixels
MANY_IMAGES = 20  # with more, each must be smaller
LONGEST_SIDE_OF_MANY = 2000

PATCH = 28  # pixels along a token's side
SHRUNK_TO = 2576  # pixels. Models before 4.7 shrink further, so for them the estimate is high.
MOST_IMAGE_TOKENS = 4784
PAGE_TOKENS = 2250 + 1568  # its text, and a picture of it


def check(files: list[File], text_bytes: int) -> None:
    images = [file for file in files if not file.is_pdf]
    pages = [file.pages for file in files if file.is_pdf]
    longest = LONGEST_SIDE if len(images) <= MANY_IMAGES else LONGEST_SIDE_OF_MANY
    if None in pages:
        raise UsageError("Anthropic takes no encrypted PDF. Save it without a password.")
    if sum(filter(None, pages)) > MOST_PAGES or len(images) > MOST_IMAGES:
        raise UsageError(f"Anthropic takes {MOST_PAGES} pages and {MOST_IMAGES} images at most. Send fewer.")
    if any(image.size_in_base64 > MOST_IMAGE_BYTES for image in images):
        raise UsageError("an image is over Anthropic's limit of 7.5 MB (10 MB in base64). Make it smaller.")
    if any(max(image.width, image.height) > longest for image in images):
        raise UsageError(f"an image is over Anthropic's limit of {longest:,} pixels a side. Make it smaller.")
    if text_bytes + sum(file.size_in_base64 for file in files) > MOST_REQUEST_BYTES:
        raise UsageError(
            "the files are over Anthropic's limit of 24 MB (32 MB in base64). Make them smaller."
        )


def tokens_in(file: File) -> int:
    if file.is_pdf:
        return (file.pages or 0) * PAGE_TOKENS
    scale = min(1, SHRUNK_TO / max(file.width, file.height))
    patches = math.ceil(file.width * scale / PATCH) * math.ceil(file.height * scale / PATCH)
    return min(patches, MOST_IMAGE_TOKENS)
