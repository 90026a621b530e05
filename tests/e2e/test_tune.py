"""`temper tune` as a user runs it. Nothing here depends on how fast anything is."""

import dataclasses
import json
import re
import subprocess
import time
from pathlib import Path

import pytest

TUNING = Path(__file__).resolve().parents[2] / "tuning"
SMALL = ["--device", "cpu", "-t", 1, "--quick"]


@pytest.fixture(autouse=True)
def own_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "temper" / "tuning"


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("*.table")}


def test_the_tables_are_what_the_sweeps_pool_to(temper, tmp_path):
    logs = sorted(TUNING.glob("sweeps/*.jsonl"))
    temper("tune", "pool", TUNING / "sweeps", "-o", tmp_path / "tables")
    assert contents(tmp_path / "tables") == contents(TUNING / "tables"), "run tune pool tuning/sweeps -o tuning/tables"
    temper("tune", "pool", *reversed(logs), "-o", tmp_path / "reversed")
    assert contents(tmp_path / "reversed") == contents(TUNING / "tables")


def test_a_killed_sweep_resumes_with_nothing_lost(temper, tmp_path):
    log = tmp_path / "log.jsonl"
    command = ["tune", "sweep", *SMALL, "-o", log]
    with subprocess.Popen([temper.path, *map(str, command)]) as sweep:
        while sweep.poll() is None and not (log.exists() and log.read_text().count("\n") >= 2):
            time.sleep(0.005)
        sweep.kill()
    kept = log.read_text().rpartition("\n")[0] + "\n"
    log.write_text(kept + '{"walk":"torn')
    temper(*command)
    assert log.read_text().startswith(kept)
    points = records(log)[1:]
    steady = [(point["walk"], point["size"]) for point in points if point["steady"]]
    assert len(steady) == len(set(steady))
    assert {point["problem"].split()[0] for point in points} == {"linear", "attention", "softmax"}

    before = log.read_text()
    assert "name another file" in temper.error(*command, "-t", 2)
    assert log.read_text() == before


def test_a_sweep_leaves_other_files_alone(temper, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes")
    assert "not a sweep log" in temper.error("tune", "sweep", *SMALL, "-o", notes)
    assert notes.read_text() == "my notes"


def test_an_installed_table_is_used_and_changes_no_token(temper, synth_model, own_tables):
    model = ["-m", synth_model("tiny-llama", "Q4_K_M"), "--device", "cpu", "-t", 1]
    temper("tune", "sweep", *model, "--quick", "--filter", "linear decode rows=1", "--install")
    (table,) = own_tables.glob("*.table")

    def run(*flags):
        result = temper("run", *model, "--raw", "-p", "a", "-n", 16, "--temp", 0, "--json", "--explain", *flags)
        return json.loads(result.stdout)["tokens"], result.stderr

    tokens, explained = run("--tuning", "off")
    assert "table]" not in explained
    tuned_tokens, explained = run()
    assert tuned_tokens == tokens
    assert "[user table]" in explained

    rows = temper("tune", "compare", *model, "-d", "0,70").stdout.splitlines()[2:]
    assert [row.split("|")[-2].strip() for row in rows] == ["same bits", "same bits"]
    assert "apart" in temper.error("tune", "compare", *model, "-d", "8,9")

    text = table.read_text()
    for damaged in [text[:-9], text.replace("task_strips=", "task_strips=9"), "\0" * 99]:
        table.write_text(damaged)
        damaged_tokens, explained = run()
        assert damaged_tokens == tokens
        assert "set aside" in explained
        assert "[user table]" not in explained


def test_the_emulator_is_swept_but_never_pooled(temper, tmp_path):
    if "metal-emu" not in temper("devices").stdout:
        pytest.skip("this build has no Metal emulator: use scripts/build --dev")
    log = tmp_path / "emulator.jsonl"
    command = ["tune", "sweep", "--device", "metal-emu", "--quick", "--filter", "linear decode rows=1", "-o", log]
    temper(*command)
    stamp, point = records(log)
    assert stamp["emulated"]
    assert len(point["candidates"]) > 1
    assert "no real device" in temper("tune", "pool", log, "-o", tmp_path / "tables", status=1).stderr
    assert "no real device" in temper.error(*command, "--install")


def test_installing_keeps_the_rows_of_other_thread_counts(temper, own_tables):
    def install(threads):
        """Gives the thread counts that have rows, and the messages. A busy machine leaves points for a later run."""
        for _ in range(10):
            result = temper("tune", "sweep", *SMALL, "-t", threads, "--op", "linear", "--install")
            if "were unsteady" not in result.stderr:
                break
        (table,) = own_tables.glob("*.table")
        ranges = re.findall(r"threads=(\S+)", table.read_text())
        return {int(count) for ends in ranges for count in ends.split("..")}, result.stderr

    assert install(1)[0] == {1}
    (first,) = own_tables.glob("*.jsonl")
    assert install(2)[0] == {1, 2}

    stamp, *points = first.read_text().splitlines(keepends=True)
    first.write_text("".join([json.dumps(json.loads(stamp) | {"driver": "an older one"}), "\n", *points]))
    assert install(2)[0] == {2}

    first.write_text("damaged\n")
    counts, messages = install(2)
    assert counts == {2}
    assert f"left out: {first}" in messages


def test_experts_whose_gate_has_another_format_are_tuned(temper, synth, tmp_path):
    shape, path = synth.SHAPES["tiny-qwen3moe"], tmp_path / "mixed.gguf"
    keys = {"general.architecture": shape.arch} | synth.model_metadata(shape) | synth.tokenizer_metadata(shape.vocab)
    tensors = synth.model_tensors(shape, "Q4_K_M", 1.0)
    synth.write_gguf(
        path, keys, [dataclasses.replace(t, type="Q8_0") if "gate_exps" in t.name else t for t in tensors], 0
    )
    temper("tune", "sweep", "-m", path, *SMALL, "--op", "experts_up", "-o", tmp_path / "log")
    problems = [point["problem"] for point in records(tmp_path / "log")[1:]]
    assert problems and all("Q8_0+Q4_K" in problem for problem in problems)


def test_wrong_usage(temper, tmp_path):
    assert "second word" in temper.error("tune", status=2)
    assert "tune polish" in temper.error("tune", "polish", status=2)
    assert "tune cliffs" in temper("tune", "--help").stdout
    assert "--tuning" in temper.error("tune", "cliffs", "--tuning", "of", status=2)
    assert "no .jsonl" in temper.error("tune", "eval", tmp_path)
