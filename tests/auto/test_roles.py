"""Each column gets the role that lets `adamas train` learn from it, or the command stops with a flag."""

import re
import shlex
from datetime import date, time, timedelta

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas.auto.roles import assign_roles
from adamas.data.summary import summarize

ROW = pl.int_range(pl.len())
RANDOM = np.random.default_rng(0)
SHUFFLED = RANDOM.permutation(600)
SCATTERED = RANDOM.choice(10**7, 600, replace=False)
FILLERS = [f"w{n}" for n in range(40)]


def role_of(name, values):
    table = pl.DataFrame({name: values, "other": np.linspace(0, 1, len(values))})
    return assign_roles(summarize(table.lazy()), {})[name].kind


def sentences(count, words, gap=" ", vocabulary=FILLERS):
    return [gap.join(row) for row in np.random.default_rng(1).choice(vocabulary, (count, words))]


def printed_roles(run):
    return dict(re.findall(r"(?m)^  (\S+) +(\w+)", run.err))


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        *[
            (name, SCATTERED, "id")
            for name in ("eventNumber", "event", "EVT", "instant", "order_no", "userID")
        ],
        *[
            (name, SCATTERED, "number")
            for name in ("price", "reynolds_number", "price_index", "paid", "grid")
        ],
        ("column_1", range(600), "id"),
        ("event", SHUFFLED % 2, "number"),
        ("id", np.arange(600) // 2, "id"),
        ("store_id", SHUFFLED % 50, "category"),
        ("ticket", sentences(600, 8), "text"),
        ("ticket", [f"PC {n}" for n in SCATTERED], "id"),
        ("phone", [f"({n % 800 + 200}) 555-{n % 9000 + 1000}" for n in SCATTERED], "id"),
        ("price", SCATTERED // 10 + 20_000_000, "number"),
        ("hour", np.arange(600) % 24, "number"),
        ("day", np.arange(1000) % 365, "number"),
        ("income", np.sort(SCATTERED), "number"),
        ("score", RANDOM.integers(0, 700, 600), "number"),
        ("seconds", np.arange(600) / 10, "number"),
        ("year", [2022] + [2023] * 599, "constant"),
        ("code", [f"{n:x}-{n * 7919:x}z" for n in SCATTERED], "id"),
        ("who", [f"user {n}" for n in range(600)], "id"),
        ("town", [f"town {n % 200}" for n in range(600)], "category"),
        ("town", [f"t{n}" for n in RANDOM.integers(0, 500, 600)], "category"),
        ("species", ["Adelie Penguin (Pygoscelis adeliae)", "Gentoo penguin (P. papua)"] * 300, "category"),
        ("note", [None] * 500 + sentences(100, 8), "text"),
        ("note", [""] * 500 + sentences(100, 8), "text"),
        ("note", sentences(60, 8) * 10, "text"),
        ("note", sentences(600, 2), "text"),
        ("note", sentences(200, 3) * 3, "text"),
        ("tags", sentences(600, 4, "|"), "text"),
        ("note", sentences(600, 3, "", ["朋友", "电影", "很差", "今天", "我们", "很好", "服务"]), "text"),
        ("note", sentences(600, 3, "", ["อาหาร", "อร่อย", "มาก", "ไม่", "ร้าน", "บริการ"]), "text"),
    ],
)
def test_a_column_gets_its_role(name, values, role):
    assert role_of(name, values) == role


@pytest.mark.parametrize(
    "values",
    [
        range(600),
        range(6000, 0, -10),
        [float(n) for n in range(1, 601)],
        SHUFFLED,
        [*range(500), *range(500)],
        np.sort(RANDOM.choice(2000, 600, replace=False)),
        np.random.default_rng(2).permutation(30_000),
    ],
)
def test_a_column_that_counts_the_rows_is_a_stop(values):
    with pytest.raises(ad.AdamasError, match="--type n=id, or keep it with --type n=number"):
        role_of("n", values)


@pytest.mark.parametrize(
    "values",
    [[f"{n // 60}:{n % 60:02}" for n in SHUFFLED], [f"{1900 + n // 4}-Q{n % 4 + 1}" for n in range(80)]],
)
def test_quantities_that_could_not_be_read_are_a_stop(values):
    with pytest.raises(ad.AdamasError, match="look like numbers, dates or times"):
        role_of("when", values)


def test_roles_are_printed_before_training_and_type_overrules_them(train, points):
    table = points.with_columns(n=ROW, zip=ROW % 3 + 10_000, EventId=ROW * 7)
    assert "--type n=id" in train(table).err
    flags = ["--type", "n=id", "--type", "zip=category", "--type", "EventId=number"]
    run = train(table, *flags, epochs=1)
    roles = {"a": "number", "b": "number", "y": "target", "n": "id", "zip": "category", "EventId": "number"}
    assert printed_roles(run) == roles
    assert run.err.index("EventId") < run.err.index("Training")
    pipeline = ad.load("model").pipeline
    assert pipeline.columns == ["a", "b", "zip", "EventId"]
    assert pipeline.categories("zip") == ["10000", "10001", "10002"]


def test_a_column_that_a_network_cannot_take_is_a_stop(adamas, points):
    points.with_columns(raw=pl.col("y").cast(pl.Binary)).write_parquet("rows.parquet")
    assert "--drop raw" in adamas("train", "rows.parquet", "--target", "y").err
    assert adamas("train", "rows.parquet", "--target", "y", "--drop", "raw", "--epochs", 1).code == 0


@pytest.mark.parametrize("outlier", [9_999_999, -1e30])
@pytest.mark.slow
def test_one_outlier_does_not_flatten_its_column(train, points, outlier):
    table = points.with_columns(a=pl.when(ROW == 5).then(outlier).otherwise("a"))
    assert train(table, epochs=30).results["validation accuracy"] > 0.93


@pytest.mark.parametrize("rows_from_2022", [1, 150])
@pytest.mark.parametrize("as_date", [True, False])
@pytest.mark.slow
def test_a_year_that_training_never_had_changes_nothing(adamas, train, points, rows_from_2022, as_date):
    def when(year):
        return pl.date(year, ROW % 12 + 1, 1) if as_date else year

    table = points.select("a", y=100 + 10 * pl.col("a"), when=when(2023 - (rows_from_2022 > ROW).cast(int)))
    train(table, epochs=30)
    pl.DataFrame({"a": 0, "when": [2023, 2024, 2060]}).with_columns(when=when(pl.col("when"))).write_csv(
        "new.csv"
    )
    predictions = adamas("predict", "model", "new.csv").table["prediction"].cast(float)
    assert predictions.to_list() == pytest.approx([100] * 3, abs=3)


@pytest.mark.parametrize(
    "column",
    [
        lambda n: date(2023, 1, 1) + timedelta(n),
        lambda n: time(n // 15, n % 15),
        lambda n: timedelta(milliseconds=n),
        lambda n: str(date(2023, 1, 1) + timedelta(n)),
        lambda n: f"${n}.50",
    ],
)
@pytest.mark.slow
def test_dates_times_and_numbers_in_text_are_learned_from_parquet(adamas, column):
    order = [int(n) for n in SHUFFLED[SHUFFLED < 360]]
    pl.DataFrame({"x": list(map(column, order)), "y": [n > 180 for n in order]}).write_parquet("rows.parquet")
    run = adamas("train", "rows.parquet", "--target", "y", "--epochs", 30, "--out", "model")
    assert run.results["validation accuracy"] > 0.9
    predicted = adamas("predict", "model", "rows.parquet").table["prediction"].str.to_lowercase() == "true"
    assert (predicted == pl.Series(order).gt(180)).mean() > 0.9


@pytest.mark.parametrize(
    ("gap", "fillers", "good", "bad"),
    [
        (" ", FILLERS[:6], "lovely", "awful"),
        ("", ["อาหาร", "มาก", "ร้าน", "บริการ", "วันนี้", "เพื่อน"], "อร่อย", "แย่"),
    ],
)
@pytest.mark.slow
def test_the_last_word_of_the_longest_texts_is_learned(train, gap, fillers, good, bad):
    y = SHUFFLED % 2
    starts = sentences(500, 2, gap, fillers) + sentences(100, 30, gap, fillers)
    texts = [start + gap + (good if liked else bad) for start, liked in zip(starts, y, strict=True)]
    assert train(pl.DataFrame({"text": texts, "y": y}), epochs=60).results["validation accuracy"] > 0.97


@pytest.mark.slow
def test_all_of_500_categories_are_learned(train):
    random = np.random.default_rng(0)
    shop, classes = random.integers(0, 500, 5000), random.integers(0, 2, 500)
    table = pl.DataFrame({"shop": [f"s{n}" for n in shop], "noise": random.random(5000), "y": classes[shop]})
    assert train(table, epochs=10).results["validation accuracy"] > 0.98


@pytest.mark.slow
def test_the_end_of_a_long_list_is_learned(adamas):
    y = SHUFFLED % 2
    lists = [[0.0] * 99 + [float(label)] + [1.0] * (row % 3) for row, label in enumerate(y)]
    pl.DataFrame({"hits": lists, "noise": SCATTERED / 7, "y": y}).write_parquet("rows.parquet")
    run = adamas("train", "rows.parquet", "--target", "y", "--epochs", 20)
    assert run.results["validation accuracy"] == 1


@pytest.mark.parametrize("name", ["a", "y"])
def test_an_infinite_value_is_a_stop_with_a_flag_that_works(prepare, points, name):
    cells = ROW.replace_strict({7: "Inf", 9: "-Infinity"}, default=pl.col("a").cast(pl.String))
    table = points.with_columns(y="b").with_columns(cells.alias(name))
    flags = re.search(r"line 9: .* infinite .* with (.*)\.", prepare(table).err)[1].split()
    assert prepare(table, *flags).code == 0


@pytest.mark.slow
def test_dates_written_as_whole_numbers_are_a_stop_and_then_dates(adamas):
    days = pl.Series([date(2022, 1, 1) + timedelta(int(n)) for n in SHUFFLED])
    table = pl.DataFrame({"day": days.dt.strftime("%Y%m%d").cast(int), "y": days.dt.month() > 6})
    table.write_parquet("rows.parquet")
    command = ("train", "rows.parquet", "--target", "y", "--epochs", 20, "--out", "model")
    assert "--type day=date" in adamas(*command).err
    assert adamas(*command, "--type", "day=date").code == 0
    predicted = adamas("predict", "model", "rows.parquet").table["prediction"].str.to_lowercase() == "true"
    assert (predicted == table["y"]).mean() > 0.95


def test_a_stray_word_stops_only_in_a_column_that_is_used(prepare, points):
    table = points.with_columns(
        b=pl.when(ROW == 7).then(pl.lit("broken")).otherwise(pl.col("b").cast(pl.String))
    )
    assert "line 9" in prepare(table).err
    assert prepare(table, "--drop", "b").code == 0


@pytest.mark.slow
def test_copies_of_a_row_stay_on_one_side_though_their_ids_differ(train):
    random = np.random.default_rng(0)
    noise = pl.DataFrame(random.normal(size=(150, 12))).with_columns(y=random.integers(0, 2, 150))
    table = pl.concat([noise] * 5).with_columns(id=ROW)
    assert train(table, epochs=30).results["validation roc_auc"] < 0.75


def test_the_advice_for_a_name_with_shell_characters_can_be_pasted():
    with pytest.raises(ad.AdamasError, match="count the rows") as caught:
        role_of('$tick "n"', np.arange(600))
    assert shlex.quote('$tick "n"=id') in str(caught.value)


@pytest.mark.slow
def test_the_order_of_the_columns_does_not_change_the_model(adamas, train, points):
    table = points.with_columns(
        changed=pl.when(ROW % 9 > 0).then(ROW % 5),
        town=pl.format("t{}", ROW % 3),
        shop=pl.format("s{}", ROW % 120),
        note=pl.Series(sentences(300, 5)),
        day=pl.date(2024, ROW % 12 + 1, 1),
    )
    answers = []
    for columns in (table.columns, table.columns[::-1]):
        train(table.select(columns), epochs=1)
        answers.append(adamas("predict", "model", "rows.csv").table)
    assert answers[0].equals(answers[1])


@pytest.mark.parametrize(("clock", "fraction"), [("", ""), (" 18:00", ".75")])
@pytest.mark.slow
def test_serial_dates_are_a_stop_and_then_the_same_dates(adamas, train, points, clock, fraction):
    days = SHUFFLED[:300].tolist()
    train(points.with_columns(date=pl.Series([f"{date(2024, 1, 31) + timedelta(n)}{clock}" for n in days])))
    expected = adamas("predict", "model", "rows.csv").table
    serials = points.with_columns(date=pl.Series([f"{45_322 + n}{fraction}" for n in days]))
    assert "--type date=date" in train(serials).err
    assert adamas("predict", "model", "rows.csv").table.equals(expected)
    assert train(serials, "--type", "date=date").code == 0
    assert adamas("predict", "model", "rows.csv").table.equals(expected)


def test_emoji_are_words():
    texts = {"text": ["so \N{THUMBS UP SIGN}\N{THUMBS DOWN SIGN}"]}
    words = ad.data.Pipeline([ad.data.Tokenize("text", 4)]).fit(texts).categories("text")
    assert set(words[2:]) == {"so", "\N{THUMBS UP SIGN}", "\N{THUMBS DOWN SIGN}"}


@pytest.mark.parametrize("column", ["town", "y"])
@pytest.mark.parametrize("respelled", [pl.element().str.to_uppercase(), " " + pl.element() + " "])
@pytest.mark.slow
def test_one_cell_with_other_spaces_or_case_changes_nothing(adamas, train, points, column, respelled):
    clean = points.with_columns(town=pl.format("town{}", ROW % 3))
    odd = pl.when(ROW == 1).then(pl.concat_list(column).list.eval(respelled).list.first()).otherwise(column)
    answers = []
    for table in (clean, clean.with_columns(odd.alias(column))):
        assert train(table, epochs=1).code == 0
        answers.append(adamas("predict", "model", "rows.csv").table)
    assert answers[0].equals(answers[1])


@pytest.mark.parametrize("flags", [[], ["--missing", "-7"], ["--type", "b=number"]])
@pytest.mark.slow
def test_text_in_parquet_is_typed_whatever_other_flags_are_given(adamas, points, flags):
    days = [f"{date(2024, 1, 1) + timedelta(int(n)):%d/%m/%Y}" for n in SHUFFLED[:300]]
    points.cast(pl.String).with_columns(day=pl.Series(days)).write_parquet("rows.parquet")
    run = adamas("train", "rows.parquet", "--target", "y", "--epochs", 1, "--out", "model", *flags)
    assert printed_roles(run) == {"a": "number", "b": "number", "y": "target", "day": "date"}
    answers = []
    for day in ("02/11/2024", "2024-11-02"):
        pl.DataFrame({"a": ["0.5"], "b": ["1"], "day": [day]}).write_parquet("new.parquet")
        answers.append(adamas("predict", "model", "new.parquet").table)
    assert answers[0].equals(answers[1])
