"""Fixtures for the end-to-end tests. Heavy or optional packages are imported only where they are used."""

import dataclasses
import functools
import importlib.util
import itertools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "temper"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMULATOR = "metal-emu"


def pytest_addoption(parser):
    group = parser.getgroup("temper")
    group.addoption("--temper", type=Path, default=REPO / "build" / "temper", help="the program to test")
    group.addoption("--device", default="cpu", help="the device that models run on")
    group.addoption("--shared", type=Path, default=REPO.parent / "shared", help="the folder of test data and tools")
    group.addoption("--requests", type=int, default=2000, help="the size of the server's load test")


class UnbuiltPackage(pytest.Module):
    def collect(self):
        pytest.skip("the Python package is not built: scripts/test builds it")


def pytest_pycollect_makemodule(module_path, parent):
    """The other tests need only the program."""
    if module_path.name.startswith("test_python") and not importlib.util.find_spec("temper"):
        return UnbuiltPackage.from_parent(parent, path=module_path)
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "every_backend: runs on the Metal emulator as well as on --device")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_backend"):
        devices = dict.fromkeys([metafunc.config.getoption("device"), EMULATOR])
        metafunc.parametrize("device", list(devices), indirect=True, scope="module")


class Temper:
    """Runs the program. Dying by a signal fails the test, whatever status was expected."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *args, status=0, input="", env=None, cwd=None, timeout=600):
        """Returns a CompletedProcess whose output is text, with line ends untouched.

        `status=None` accepts any exit status. `env` is added to the environment; a value of None removes a name.
        """
        command = [str(self.path), *map(str, args)]
        variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        data = input.encode() if isinstance(input, str) else input
        result = subprocess.run(command, input=data, capture_output=True, env=variables, cwd=cwd, timeout=timeout)
        result.stdout = result.stdout.decode(errors="surrogateescape")
        result.stderr = result.stderr.decode(errors="replace")
        if result.returncode < 0:
            pytest.fail(f"{shlex.join(command)}\ndied by signal {-result.returncode}:\n{result.stderr}")
        if status is not None and result.returncode != status:
            pytest.fail(f"{shlex.join(command)}\nexited with {result.returncode}, not {status}:\n{result.stderr}")
        return result

    def error(self, *args, status=1, **options):
        """Expects a failure, and returns its cause: the last line of standard error."""
        lines = self(*args, status=status, **options).stderr.splitlines()
        assert lines, "the program failed without giving a cause"
        assert "internal error" not in lines[-1]
        return lines[-1]


@pytest.fixture(scope="session")
def temper(pytestconfig):
    path = pytestconfig.getoption("temper").resolve()
    if not path.is_file():
        pytest.fail(f"{path} is missing: run scripts/build, or pass --temper", pytrace=False)
    return Temper(path)


@pytest.fixture(scope="session")
def has_emulator(temper):
    return EMULATOR in [listed["id"] for listed in json.loads(temper("devices", "--json").stdout)]


@pytest.fixture(scope="module")
def device(request, pytestconfig):
    """What a test passes as --device."""
    name = getattr(request, "param", pytestconfig.getoption("device"))
    if name == EMULATOR and not request.getfixturevalue("has_emulator"):
        pytest.skip("this build has no Metal emulator: use scripts/build --dev")
    return name


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """The folder, kept beside the repository, that holds data/ and tools/."""
    path = pytestconfig.getoption("shared").resolve()
    if not path.is_dir():
        pytest.skip(f"there is no shared folder at {path}: pass --shared")
    return path


@pytest.fixture(scope="session")
def synth_model(shared, tmp_path_factory):
    """synth_model("tiny-llama", "Q4_K_M", "--seed", 7) is a GGUF file of random weights. Tests share it: copy it to
    change it."""

    @functools.cache
    def make(shape, mix="F32", *flags):
        path = tmp_path_factory.mktemp("synth") / f"{shape}-{mix}.gguf"
        tool = shared / "tools" / "synth_gguf.py"
        subprocess.run([sys.executable, tool, shape, mix, path, *map(str, flags)], check=True)
        return path

    return make


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small pretrained model, in the standard Hugging Face cache."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors", "merges.txt"]))
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def llama_cpp():
    """The prefix of the packaged llama.cpp that serves as an oracle: bin/, include/ and lib/."""
    prefix = CACHE / "llama.cpp"
    if not (prefix / "bin" / "llama-cli").exists():
        pytest.skip(f"there is no llama.cpp in {prefix}: scripts/test installs it where micromamba is present")
    return prefix


@pytest.fixture(scope="session")
def llama_logits(llama_cpp, tmp_path_factory):
    """llama_logits(model, tokens, adapter=None) is what llama.cpp computes."""
    np = pytest.importorskip("numpy")
    program = tmp_path_factory.mktemp("oracle") / "llama_logits"
    source, libraries = Path(__file__).with_name("llama_logits.c"), llama_cpp / "lib"
    flags = [f"-I{llama_cpp / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    subprocess.run(["cc", source, "-o", program, *flags], check=True)

    def compute(model, tokens, adapter=None):
        env = os.environ | ({"LLAMA_LOGITS_ADAPTER": str(adapter)} if adapter else {})
        result = subprocess.run([program, model, *map(str, tokens)], capture_output=True, env=env)
        assert result.returncode == 0, result.stderr.decode()[-2000:]
        return np.frombuffer(result.stdout, np.float32).reshape(len(tokens), -1)

    return compute


@pytest.fixture(scope="session")
def synth(shared):
    """synth_gguf.py as a module, for tests that change a model's keys or tensors."""
    spec = importlib.util.spec_from_file_location("synth_gguf", shared / "tools" / "synth_gguf.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def edited_model(synth, tmp_path):
    """edited_model("qwen2", keys, tensors) is a tiny F32 model with these keys (None removes one) and more tensors."""
    numbers = itertools.count()

    def make(architecture, keys=None, tensors=()):
        base = synth.SHAPES["tiny-qwen3" if architecture == "qwen3" else "tiny-llama"]
        metadata = synth.model_metadata(dataclasses.replace(base, arch=architecture))
        metadata |= {"general.architecture": architecture} | synth.tokenizer_metadata(base.vocab)
        metadata |= {f"{architecture}.{key}": value for key, value in (keys or {}).items()}
        path = tmp_path / f"edited-{next(numbers)}.gguf"
        kept = {key: value for key, value in metadata.items() if value is not None}
        synth.write_gguf(path, kept, [*synth.model_tensors(base, "F32", 1.0), *tensors], seed=0)
        return path

    return make


@pytest.fixture
def logits(temper, device, tmp_path):
    """logits(model, tokens, *flags) is the array that `temper logits` writes."""

    def compute(model, tokens, *flags, device=device):
        path = tmp_path / "logits.npy"
        temper("logits", "-m", model, "--device", device, "--tokens", ",".join(map(str, tokens)), "-o", path, *flags)
        return pytest.importorskip("numpy").load(path)

    return compute
