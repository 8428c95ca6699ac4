"""Index algebra decides which bounds checks kernels leave out, so it is checked against plain integers."""

from hypothesis import given, settings, strategies as st

from adamas.kernels.index import Index, minimum

HIGHS = (3, 7, 20)
SYMBOLS = [Index.symbol(str(number), 0, high, number) for number, high in enumerate(HIGHS)]
FACTORS = st.sampled_from([0, 1, 2, 3, 4, 8, 12, 24, 32, 64, -1, -4])


def value_of(index, symbols):
    def of_term(term):
        operands = [value_of(operand, symbols) for operand in term.operands]
        if term.op == "symbol":
            return symbols[int(term.name)]
        assert term.op == "minimum" or operands[0] >= 0, "kernels divide without sign"
        return {"divide": lambda a, b: a // b, "remainder": lambda a, b: a % b, "minimum": min}[term.op](
            *operands
        )

    return index.constant + sum(by * of_term(term) for term, by in index.terms)


@settings(max_examples=400)
@given(
    st.tuples(FACTORS, FACTORS, FACTORS),
    st.integers(-9, 70),
    st.sampled_from([1, 2, 3, 4, 6, 8, 16, 24, 96]),
    st.tuples(*(st.integers(0, high) for high in HIGHS)),
)
def test_simplified_indices_keep_their_values_and_lie_within_their_bounds(
    factors, constant, divisor, symbols
):
    index = sum((symbol * by for symbol, by in zip(SYMBOLS, factors, strict=True)), Index(constant))
    number = constant + sum(symbol * by for symbol, by in zip(symbols, factors, strict=True))
    pairs = [(index, number), (minimum(index, SYMBOLS[1] * 2), min(number, symbols[1] * 2))]
    if number >= 0:
        pairs += [(index // divisor, number // divisor), (index % divisor, number % divisor)]
        pairs += [(index // divisor % 3, number // divisor % 3)]
    for result, expected in pairs:
        assert result.low <= value_of(result, symbols) == expected <= result.high


def test_division_cancels_against_the_product_that_built_an_index():
    assert divmod(SYMBOLS[2] * 8 + SYMBOLS[1], 8) == (SYMBOLS[2], SYMBOLS[1])
