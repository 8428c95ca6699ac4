"""Opening a file that should be text, naming the format of one that is not, and leaving out a footer."""

from collections import deque
from pathlib import Path

from adamas.data.compression import CHUNK_BYTES, open_unpacked
from adamas.data.decoding import TextFile
from adamas.data.tables.options import MAX_ROW_BYTES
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
_CONTROL_BYTES = bytes([*range(9), *range(14, 26)])


def text_of(path: Path, encoding: str | None, code_page: str | None = None) -> TextFile:
    """Return the file as text, or raise if its first bytes show that it is something else."""
    if path.exists() and not path.is_file():
        raise AdamasError(f"{path} is a folder, pipe or device. Expected a file: save the text to one.")
    with open_unpacked(path) as file:
        head = file.read(16)
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise AdamasError(f"Expected a table as text, but {path} is {description}.")
    text = TextFile(path, encoding, code_page)
    with text.open() as file:
        head = file.read(4096)
    control_count = len(head) - len(head.translate(None, _CONTROL_BYTES))
    if control_count > 4 + len(head) // 32:
        raise AdamasError(f"Expected a table as text, but {path} holds binary data.")
    return text


def nul_byte_error(text: TextFile, offset: int) -> AdamasError:
    return AdamasError(f"{text.place(offset)} has a NUL byte, which text never has. Is the file damaged?")


def long_row_error(text: TextFile, offset: int) -> AdamasError:
    return AdamasError(
        f"{text.place(offset)}: the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. "
        "Is a quote left open, or is the file not a table?"
    )


def drop_footer(text: TextFile, lines: int) -> None:
    """End the text before its last lines. Lines that hold nothing but delimiters are not counted."""
    last_starts = deque[int](maxlen=lines)
    offset = line_start = 0
    with text.open() as file:
        while block := file.read(CHUNK_BYTES):
            for fragment in block.splitlines(keepends=True):  # A line may span blocks.
                is_counted = bool(last_starts) and last_starts[-1] == line_start
                if not is_counted and fragment.strip(b' \t\r\n,;|"'):
                    last_starts.append(line_start)
                offset += len(fragment)
                if fragment.endswith((b"\n", b"\r")):
                    line_start = offset
    text.size_limit = last_starts[0] if last_starts else 0
