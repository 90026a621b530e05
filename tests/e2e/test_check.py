"""`temper check` and `temper bench-ops`."""

import json
import re

import pytest


def test_every_quick_case_passes(temper, device):
    last_line = temper("check", "--quick", "--device", device).stdout.splitlines()[-1]
    assert int(re.fullmatch(r"(\d+) passed, 0 failed", last_line)[1]) >= 500


@pytest.mark.parametrize("command", ["check", "bench-ops"])
def test_a_selection_that_matches_nothing_is_an_error(temper, command):
    assert "there are gather, norm" in temper.error(command, "--op", "conv")
    assert "no case matches" in temper.error(command, "--filter", "rows=123456")


def test_shards_share_the_cases(temper):
    def passed(*flags):
        return int(temper("check", "--device", "cpu", "--quick", "--op", "norm", *flags).stdout.split()[-4])

    counts = [passed("--shard", f"{index}/3") for index in (1, 2, 3)]
    assert sum(counts) == passed()
    assert max(counts) - min(counts) <= 1
    for shard in ("0/3", "4/3", "2", "1/3x", "1/-1", "1/100000"):
        assert "it takes I/N" in temper.error("check", "--op", "norm", "--shard", shard, status=2)


def test_bench_ops_reports_each_configuration(temper, device):
    case = "norm decode rows=8 width=1024"
    rows = json.loads(temper("bench-ops", "--device", device, "--filter", case, "--all-configs", "-o", "json").stdout)
    assert [row["default"] for row in rows].count(True) == 1
    assert len({row["configuration"] for row in rows}) == len(rows)
    moved_bytes = 4 * (2 * 8 + 1) * 1024
    for row in rows:
        assert row["gb_per_second"] * row["microseconds"] * 1e3 == pytest.approx(moved_bytes)
        assert row["limit_share"] > 0
