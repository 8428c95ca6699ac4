"""Opening a file that should be text, and naming the format of one that is not."""

from pathlib import Path

from adamas.data.datasets.streams import open_unpacked
from adamas.data.decoding import Text
from adamas.errors import AdamasError

_OTHER_FORMATS = {
    b"\x89PNG\r\n": "a PNG image, which is binary data",
    b"\xff\xd8\xff": "a JPEG image, which is binary data",
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, and read a workbook with read_table",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Read it, uncompressed, with read_table",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or use gzip",
    b"%PDF-": "a PDF document",
    b"<!DOCTYPE": "a web page. Download the raw file, not the page that shows it",
}
_CONTROLS = bytes([*range(9), *range(14, 26)])


def text_of(path: Path, encoding: str | None, code_page: str | None = None) -> Text:
    if path.exists() and not path.is_file():
        raise AdamasError(f"{path} is a folder, pipe or device. Expected a file: save the text to one.")
    with open_unpacked(path) as file:
        head = file.read(16)
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise AdamasError(f"Expected a table as text, but {path} is {description}.")
    text = Text(path, encoding, code_page)
    with text.open() as file:
        head = file.read(4096)
    if len(head) - len(head.translate(None, _CONTROLS)) > 4 + len(head) // 32:
        raise AdamasError(f"Expected a table as text, but {path} holds binary data.")
    return text


def damaged(text: Text, offset: int) -> AdamasError:
    return AdamasError(f"{text.place(offset)} has a NUL byte, which text never has. Is the file damaged?")
