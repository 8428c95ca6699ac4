import pytest

import adamas as ad


@pytest.mark.parametrize("damaged", ["今天".encode()[:-1], "Größe".encode("cp1252")])
def test_one_damaged_word_in_utf_8_is_a_stop_and_garbles_no_other(tmp_path, damaged):
    (path := tmp_path / "a.csv").write_bytes("a,b\n1,Zürich\n2,朋友\n3,".encode() + damaged + b"\n4,x\n")
    with pytest.raises(ad.AdamasError, match="line 4 has bytes that are not UTF-8"):
        ad.data.read_table(path)
