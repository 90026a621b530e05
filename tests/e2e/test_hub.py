"""-hf against a mock hub, and beside huggingface_hub in one cache."""

import hashlib
import json
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from mock_hub import REPO, MockHub

FILE = "model-Q4_K_M.gguf"


def tiny_gguf(label="model"):
    """A GGUF file with no tensors, long enough to arrive in several pieces."""

    def string(data):
        return struct.pack("<Q", len(data)) + data

    def entry(key, value):
        return string(key) + struct.pack("<I", 8) + string(value)

    header = b"GGUF" + struct.pack("<IQQ", 3, 0, 2)
    return header + entry(b"general.name", label.encode()) + entry(b"filler", b"0123456789" * 5000)


def safetensors(name):
    header = json.dumps({name: {"dtype": "F32", "shape": [8, 32], "data_offsets": [0, 1024]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(1024)


@pytest.fixture
def hub():
    hub = MockHub()
    hub.files = {FILE: tiny_gguf(), "README.md": b"Hello"}
    yield hub
    hub.stop()


class Client:
    def __init__(self, temper, hub, home):
        self.temper = temper
        self.home = home
        self.cache = home / "hub"
        cleared = {name: None for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))}
        self.env = {**cleared, "HF_HOME": home, "HF_ENDPOINT": hub.api.url, "no_proxy": "127.0.0.1"}

    def inspect(self, reference=REPO, **env):
        return json.loads(self.temper("inspect", "--json", "-hf", reference, env=self.env | env).stdout)

    def path(self, reference=REPO, **env):
        return Path(self.inspect(reference, **env)["path"])

    def error(self, reference=REPO, **env):
        return self.temper.error("inspect", "-hf", reference, env=self.env | env)

    def finished_files(self):
        return [path for path in self.cache.glob("models--*/**/*") if path.is_file() and path.suffix != ".incomplete"]


@pytest.fixture
def client(temper, hub, tmp_path):
    return Client(temper, hub, tmp_path / "home")


def test_a_file_is_downloaded_once(client, hub):
    path = client.path()
    assert path == client.cache / "models--owner--model" / "snapshots" / hub.commit / FILE
    assert path.read_bytes() == hub.files[FILE]
    assert client.path() == path
    assert hub.transfers == [(FILE, None)]


def test_the_cache_is_huggingface_hubs_both_ways(client, hub):
    library = pytest.importorskip("huggingface_hub")
    hub.files["model-Q8_0.gguf"] = tiny_gguf("eight")
    options = {"cache_dir": client.cache, "endpoint": hub.api.url, "token": False}
    ours = client.path()
    assert Path(library.hf_hub_download(REPO, FILE, local_files_only=True, **options)) == ours
    theirs = Path(library.hf_hub_download(REPO, "model-Q8_0.gguf", **options))
    assert client.path(f"{REPO}:Q8_0") == client.path(f"{REPO}:Q8_0", HF_HUB_OFFLINE=1) == theirs
    assert len(hub.transfers) == 2
    report = library.scan_cache_dir(client.cache)
    assert not report.warnings
    assert [repo.nb_files for repo in report.repos] == [2]


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("", "m-Q4_K_M.gguf"),
        (":latest", "m-Q4_K_M.gguf"),
        (":q4_k", "m-Q4_K.gguf"),
        (":F16", "a model #1.f16.gguf"),
        (":Q4_K_XL", "m-Q4_K_XL.gguf"),
        (":UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        (":m-BF16.gguf", "m-BF16.gguf"),
    ],
)
def test_the_quant_picks_the_file(client, hub, quant, expected):
    names = ["m-BF16", "m-Q4_K", "m-Q4_K_M", "m-Q4_K_XL", "m-UD-Q4_K_XL", "mmproj-F16", "a model #1.f16"]
    hub.files = {f"{name}.gguf": tiny_gguf(name) for name in names}
    assert client.path(REPO + quant).name == expected
    assert hub.transfers == [(expected, None)]


def test_a_split_model_comes_whole_or_not_at_all(client, hub, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m-Q8_0.gguf", "llama", split_max_tensors=1)
    for name in "abc":
        writer.add_tensor(name, np.ones(32, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    shards = {f"Q8_0/{path.name}": path.read_bytes() for path in sorted(tmp_path.glob("*.gguf"))}
    hub.files = dict(list(shards.items())[:2])
    assert "lacks the shard Q8_0/m-Q8_0-00003-of-00003.gguf" in client.error()
    assert not hub.transfers
    hub.files = shards
    assert [tensor["name"] for tensor in client.inspect()["tensors"]] == ["a", "b", "c"]
    assert client.path(HF_HUB_OFFLINE=1).name == "m-Q8_0-00001-of-00003.gguf"


def test_sharded_safetensors_follow_their_index(client, hub):
    shards = {"model.embed_tokens.weight": "model-1.safetensors", "lm_head.weight": "model-2.safetensors"}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "vocab_size": 8,
    }
    needed = {
        "config.json": json.dumps(config).encode(),
        "model.safetensors.index.json": json.dumps({"weight_map": shards}).encode(),
        **{path: safetensors(name) for name, path in shards.items()},
    }
    hub.files = {**needed, "consolidated.safetensors": b"unused", "pytorch_model.bin": b"unused"}
    folder = client.path()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == needed
    assert "no GGUF model at all" in client.error(f"{REPO}:Q4_0")
    assert client.path(HF_HUB_OFFLINE=1) == folder
    (folder / "model-2.safetensors").unlink()
    assert "is not in" in client.error(HF_HUB_OFFLINE=1)


@pytest.mark.parametrize("honour_ranges", [True, False])
def test_a_broken_transfer_carries_on(client, hub, honour_ranges):
    hub.honour_ranges = honour_ranges
    hub.cuts = [1000, 3000]
    assert client.path().read_bytes() == hub.files[FILE]
    last = 4000 if honour_ranges else 3000
    assert [wanted for _, wanted in hub.transfers] == [None, "bytes=1000-", f"bytes={last}-"]


def test_a_failed_run_leaves_no_model_and_the_next_resumes(client, hub):
    hub.cuts = [1000, 0, 0, 0]
    assert "run again to resume" in client.error()
    assert not client.finished_files()
    assert client.path().read_bytes() == hub.files[FILE]
    assert hub.transfers[-1] == (FILE, "bytes=1000-")


@pytest.mark.parametrize("length", [100, len(tiny_gguf()), 1 << 20])
def test_a_bad_leftover_is_replaced(client, hub, length):
    blobs = client.cache / "models--owner--model" / "blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{hashlib.sha256(hub.files[FILE]).hexdigest()}.incomplete").write_bytes(b"x" * length)
    assert client.path().read_bytes() == hub.files[FILE]


@pytest.mark.parametrize(
    ("tamper", "cause"), [(lambda data: data[:-1] + b"!", "checksum"), (lambda data: data + b"!", "not asked for")]
)
def test_wrong_bytes_are_refused(client, hub, tamper, cause):
    hub.tamper = tamper
    assert cause in client.error()
    assert not client.finished_files()


def test_runs_at_once_share_one_download(client, hub):
    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(lambda _: client.path(), range(3)))
    assert all(path.read_bytes() == hub.files[FILE] for path in paths)
    assert len(hub.transfers) == 1


def test_the_token_goes_to_the_hub_alone(client, hub):
    hub.token = "hf_secret"
    assert "HF_TOKEN" in client.error()
    assert "hf_wrong" not in client.error(HF_TOKEN="hf_wrong")
    assert "control character" in client.error(HF_TOKEN="hf_secret\r\nX-Extra: 1")
    client.path(HF_TOKEN="hf_secret")
    assert [headers["Authorization"] for _, _, headers in hub.cdn.requests] == [None]
    (client.home / "token").write_text("hf_secret\n")
    assert client.path(HF_HUB_CACHE=client.home / "other").is_relative_to(client.home / "other")


def test_the_cache_answers_when_the_hub_does_not(client, hub):
    assert "HF_HUB_OFFLINE" in client.error(HF_HUB_OFFLINE="true")
    assert not hub.api.requests
    path = client.path()
    for hub.status in (503, 404, 200):
        assert client.path() == path
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert client.path(HF_ENDPOINT=endpoint, HF_HUB_ETAG_TIMEOUT=1) == path
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert client.path(HF_ENDPOINT=endpoint) == path
        assert endpoint in client.error("owner/other", HF_ENDPOINT=endpoint)


def test_a_new_commit_reuses_blobs_and_old_snapshots_still_serve(client, hub):
    old = client.path()
    hub.files["model-Q8_0.gguf"] = tiny_gguf("eight")
    assert client.path(f"{REPO}:Q8_0").parent.name == hub.commit
    assert client.path(f"{REPO}:Q4_K_M", HF_HUB_OFFLINE=1) == old
    assert client.path().parent.name == hub.commit
    assert len(hub.transfers) == 2


def test_mistakes_are_named(client, hub):
    assert "it has Q4_K_M" in client.error(f"{REPO}:Q2_K")
    assert "check the name" in client.error("owner/missing")
    for reference in ("model", "a/b/c", "../model", "owner/..", "owner/a b"):
        assert "owner/name" in client.error(reference)
    assert "HF_HUB_ETAG_TIMEOUT" in client.error(HF_HUB_ETAG_TIMEOUT="soon")
    hub.files = {"../../escape-Q4_K_M.gguf": tiny_gguf()}
    assert "neither a GGUF model nor safetensors" in client.error()
