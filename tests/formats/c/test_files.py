"""The exported source and header as files: names, the self-test, limits and failed writes."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas.formats.c.literals import number
from tests.support import networks
from tests.support.c_programs import STRICT, Program, run

ODD = ["*/ #error x /*", 'a"b\\', "??/\n??= \\\n", "é\t7 %s \u202e"]


def names():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.slow
def test_odd_names_stay_text_and_two_models_link_into_cpp():
    x = ad.Input((4,), name='é"??=\\')
    model = ad.Model(x, ad.Dense(5, "softmax", name="int *")(x), seed=0, device="cpu")
    model.labels = [*ODD, "nul\0 */"]
    model.export('9 é"??=.c')
    networks.classifier().export("int.c")
    Path('9 é"??=.h').rename("odd.h")
    assert all(re.fullmatch(rb"[ -~\n]*", path.read_bytes()) for path in Path().iterdir())
    run("cc", *STRICT, "-c", '9 é"??=.c', "-o", "odd.o")
    run("cc", *STRICT, "-c", "int.c")
    Path("main.cpp").write_text("""#include <stdio.h>
#include "odd.h"
#include "int.h"
int main() {
    float x[4] = {}, y[5], work[INT_WORK_SIZE + MODEL_9_UE9_WORK_SIZE];
    for (int n = 0; n < MODEL_9_UE9_LABEL_COUNT; n++) printf("%s|", model_9_ue9_labels[n]);
    return int_predict(x, y, work) + model_9_ue9_predict(x, y, work);
}
""")
    run("c++", "-Wall", "-Wextra", "-Werror", "-pedantic", "main.cpp", "odd.o", "int.o", "-o", "program")
    assert run("./program").decode().split("|") == [*ODD, "nul", ""]


@pytest.mark.slow
def test_the_self_test_fails_for_a_weight_that_no_row_reaches_and_for_wrong_arithmetic():
    layers = [ad.Input((2,)), ad.Embedding(500, 2), ad.Flatten(), ad.Dense(2, "relu")]
    model = ad.Sequential(layers, seed=0, device="cpu")
    model.export("m.c")
    text, weight = Path("m.c").read_text(), model.get_weights()[0][123, 1]
    for old, new in [
        (number(weight, "float"), number(np.nextafter(weight, 1), "float")),
        ("((a) * (b) + (c))", "((a) * (b) - (c))"),
    ]:
        Path("m.c").write_text(text.replace(old, new).replace("#ifdef FP_FAST_FMAF", "#if 0"))
        with pytest.raises(AssertionError, match="The self-test failed"):
            Program()([[0, 1]])


def test_literals_are_exact():
    bits = np.random.default_rng(0).integers(2**32, size=2000).astype(np.uint32).view(np.float32)
    values = np.array([0, -0.0, 1, 1e-45, *bits[np.isfinite(bits)]], np.float32)
    read = [float.fromhex(number(value, "float")[:-1]) for value in values.tolist()]
    assert np.array(read, np.float32).tobytes() == values.tobytes()


@pytest.mark.slow
def test_fast_math_and_another_exports_header_do_not_build():
    networks.identity().export("m.c")
    stale = Path("m.h").read_text()
    networks.classifier().export("m.c")
    assert b"fast math" in subprocess.run(["cc", "-ffast-math", "-c", "m.c"], capture_output=True).stderr
    Path("m.h").write_text(stale)
    assert b"another export" in subprocess.run(["cc", "-c", "m.c"], capture_output=True).stderr


@pytest.mark.slow
def test_the_documented_loop_prints_the_one_label_of_a_sigmoid():
    model = ad.Sequential([ad.Input((2,)), ad.Dense(1, "sigmoid")], device="cpu")
    model.labels = ["good", "faulty"]
    model.export("m.c")
    Path("main.c").write_text("""#include <stdio.h>
#include "m.h"
int main(void) {
    float input[M_INPUT_SIZE] = {0}, output[M_OUTPUT_SIZE], work[M_WORK_SIZE];
    if (m_predict(input, output, work) != 0) return 1;
    for (int n = 0; n < M_LABEL_COUNT; n++) printf("%s %.1f, ", m_labels[n], output[n]);
    printf("%s", m_negative_label);
    return 0;
}
""")
    run("cc", *STRICT, "main.c", "m.c", "-lm", "-o", "program")
    assert run("./program") == b"faulty 0.5, good"


def test_someone_elses_header_is_kept():
    Path("m.h").write_text("int mine;")
    with pytest.raises(ad.AdamasError, match=r"m\.h: it exists, and is not C that Adamas exported"):
        networks.classifier().export("m.c")
    with pytest.raises(ad.AdamasError, match="header of the C library"):
        networks.classifier().export("math.c")
    assert (names(), Path("m.h").read_text()) == (["m.h"], "int mine;")


@pytest.mark.parametrize("failing", ["m.c", "m.h"])
@pytest.mark.parametrize("has_earlier", [False, True])
def test_both_files_appear_or_neither(failing, has_earlier, monkeypatch):
    if has_earlier:
        networks.identity().export("m.c")
    before, real = {name: Path(name).read_bytes() for name in names()}, Path.replace

    def replace(self, target):
        if target.name == failing:
            raise PermissionError(13, "Permission denied")
        return real(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(ad.AdamasError, match="Permission denied"):
        networks.classifier().export("m.c")
    assert {name: Path(name).read_bytes() for name in names()} == before


@pytest.mark.parametrize(
    ("shape", "layer", "message"),
    [
        ((None, 2), ad.Bidirectional(ad.GRU(2), name="both"), "None.*both reads the sequence backwards"),
        ((None, 1), ad.Dense(1), "Give export a length"),
        ((10_001, 1), ad.GRU(1), "10,001 recurrent steps"),
        ((2**23,), ad.Activation("relu"), "numbers in its weights and test vectors.*16,777,216"),
        ((4096,), ad.Dense(4096, kernel_initializer="zeros"), "16,781,312 parameters"),
    ],
)
def test_what_cannot_be_exported_is_named(shape, layer, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.Sequential([ad.Input(shape), layer], device="cpu").export("m.c")
    assert not names()


@pytest.mark.parametrize(
    ("time", "length", "message"),
    [
        (None, 0, "length must be a whole number of at least 1"),
        (None, True, "length must be a whole number"),
        (None, 2, "cannot take inputs of shape"),
        (None, 10**30, "Cannot export to m.c"),
        (8, 9, "length is for an input with an axis of None"),
    ],
)
def test_a_length_that_does_not_fit_is_refused(time, length, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.Sequential([ad.Input((time, 2)), ad.Conv1D(1, 3)], device="cpu").export("m.c", length=length)
    assert not names()


@pytest.mark.parametrize("name", ["signal.c", "time.c", "stdio.c"])
def test_no_header_hides_one_that_the_caller_may_need(name):
    with pytest.raises(ad.AdamasError, match="header of the C library"):
        ad.Sequential([ad.Input((2,)), ad.Dense(1)], device="cpu").export(name)
