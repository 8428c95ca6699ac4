import gzip

import onnx
import pytest

from tests.conftest import missing
from tests.support.onnx_graphs import small_encoder

WORDS = ["[PAD]", "a", "film", "good", "bad"]


@pytest.mark.slow
def test_the_script_fine_tunes_an_encoder_like_minilm(example, tmp_path, monkeypatch, capsys):
    try:
        from tokenizers import Tokenizer, models, pre_tokenizers
    except ImportError:
        missing("tokenizers is not installed")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    onnx.save(small_encoder(len(WORDS)), tmp_path / "model.onnx")
    reviews = "label,text\n" + "1,good\n0,a bad film\n1,a a a a good film\n0,bad\n" * 400
    for name in ("train", "test"):
        (tmp_path / f"imdb_{name}.csv.gz").write_bytes(gzip.compress(reviews.encode()))
    script = example("minilm_imdb")
    monkeypatch.setattr(script, "hf_hub_download", lambda _, name: tmp_path / name.split("/")[-1])
    monkeypatch.setattr(script, "TOKENS", 4)
    monkeypatch.setattr(
        "sys.argv", ["minilm_imdb.py", "--data", str(tmp_path), "--epochs", "40", "--device", "cpu"]
    )
    script.main()
    assert capsys.readouterr().out.split()[2:] == ["accuracy", "1.0000"]
