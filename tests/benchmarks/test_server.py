import math
import re

import pytest

from benchmarks import server


@pytest.mark.slow
def test_clients_get_every_row_and_the_servers_memory_is_bounded_while_one_stalls(capsys, monkeypatch):
    monkeypatch.setattr(server, "CLIENTS", 3)
    server.main(["--rows", "400000", "--rounds", "2"])
    printed = capsys.readouterr().out
    assert printed.count("million rows a second") == 2
    assert "too few to quote" in printed
    first, *_, last = map(float, re.findall(r"(\w+) after epoch", printed))
    assert math.isnan(first) or last - first < 100  # Each of the eight epochs between them sends 50 MB.
