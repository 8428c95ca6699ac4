"""Finding a text's category in C: exactly, or else across case and spaces, without copying the text."""

from collections.abc import Iterable, Sequence

from adamas.formats.c.literals import initialised, quoted
from adamas.formats.pipeline.operations import TextLookup

_FIND = """typedef struct { const char *text; i32 code; } category;

/* The code of `text` among categories in rising order, or `otherwise`. */
static i32 find_text(const category *known, i32 count, const char *text,
                     int (*compare)(const char *, const char *), i32 otherwise) {
    i32 low = 0, high = count;
    while (low < high) {
        const i32 middle = low + (high - low) / 2;
        const int order = compare(text, known[middle].text);
        if (order == 0) return known[middle].code;
        if (order > 0) low = middle + 1; else high = middle;
    }
    return otherwise;
}
"""
_COMPARE_FOLDED = """/* As strcmp, with each UTF-8 character of `text` replaced as `folds` says. */
static int compare_folded(const char *text, const char *key) {
    while (*text) {
        const char *piece = text;
        char character[5] = {0};
        size_t length = 0;
        do character[length++] = *text++; while (length < 4 && ((u8)*text & 0xC0) == 0x80);
        const i32 fold = find_text(folds, (i32)(sizeof folds / sizeof *folds), character, strcmp, -1);
        if (fold >= 0) length = strlen(piece = folded_forms[fold]);
        for (; length; length--, piece++, key++) {
            if (*piece != *key) return (u8)*piece - (u8)*key;
        }
    }
    return -(u8)*key;
}
"""


def _category_table(name: str, pairs: Iterable[tuple[str, int]]) -> str:
    """Return a C table of texts and codes. A text with a NUL is left out, since no caller can pass it."""
    entries = [f"{{{quoted(text)}, {code}}}" for text, code in pairs if "\0" not in text]
    return initialised(f"static const category {name}", entries, 1)


def definitions(lookups: Sequence[TextLookup]) -> list[str]:
    """Return the tables and functions that `statements` needs, for all the distinct lookups of a file."""
    parts = [_FIND] if lookups else []
    if folds := sorted({pair for lookup in filter(_matches_folded, lookups) for pair in lookup.characters}):
        parts += [
            _category_table("folds", ((old, number) for number, (old, _) in enumerate(folds))),
            initialised("static const char *const folded_forms", [quoted(new) for _, new in folds]),
            _COMPARE_FOLDED,
        ]
    for number, lookup in enumerate(lookups):
        parts.append(_category_table(f"exact_{number}", lookup.exact))
        if _matches_folded(lookup):
            parts.append(_category_table(f"folded_{number}", lookup.folded))
    return parts


def _matches_folded(lookup: TextLookup) -> bool:
    return any("\0" not in text for text, _ in lookup.folded)


def statements(lookup: TextLookup, number: int, text: str, x: str) -> list[str]:
    """Return statements that declare the double `x`, and set it to the code of `text`, which may be NULL."""

    def search(name: str, compare: str, otherwise: int) -> str:
        return f"find_text({name}, (i32)(sizeof {name} / sizeof *{name}), text, {compare}, {otherwise})"

    lines = [f'const char *const text = {text} ? {text} : "";']
    if _matches_folded(lookup):
        lines.append(f"double {x} = {search(f'exact_{number}', 'strcmp', -2)};")
        lines.append(
            f"if ({x} == -2) {x} = {search(f'folded_{number}', 'compare_folded', lookup.otherwise)};"
        )
    else:
        lines.append(f"double {x} = {search(f'exact_{number}', 'strcmp', lookup.otherwise)};")
    return [*lines, f"if ({x} < 0) return false;"]
