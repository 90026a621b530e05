"""LoRA adapters against peft, against merged weights and against llama.cpp."""

import copy
import json

import numpy as np
import pytest
from adapter_files import factors, write_gguf_adapter
from test_models import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, TEXT, TOKENS, relative_l2

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@pytest.fixture(scope="module", autouse=True)
def inference_on_one_thread():
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


def run(model, tokens=TOKENS):
    return model.eval()(torch.tensor([tokens])).logits[0].numpy()


def adapt(model, folder, strength=0.1, seed=0, **options):
    """Saves a random adapter for `model`, which is changed, and returns peft's model."""
    torch.manual_seed(seed)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 16, "lora_alpha": 32, **options}))
    for name, weight in adapted.named_parameters():
        if "lora_" in name:
            weight.normal_(0, weight.shape[1] ** -0.5 * (strength if "lora_B" in name else 1))
    adapted.save_pretrained(folder)
    return adapted


class Base:
    """A tiny model with grouped queries, as a folder and as a GGUF file."""

    def __init__(self, temper, root, model_type, **options):
        config = {
            "vocab_size": 512, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2,
            "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512, **options,
        }  # fmt: skip
        self.model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(model_type, **config), dtype=torch.float32
        )
        torch.manual_seed(0)
        for key, weight in self.model.named_parameters():
            weight.normal_(1.0 if "norm" in key else 0.0, weight.shape[1] ** -0.5 if weight.dim() == 2 else 0.2)
        self.folder, self.gguf = root / "model", root / "model.gguf"
        self.model.save_pretrained(self.folder)
        self.model.name_or_path = str(self.folder)
        write_tokenizer(self.folder)
        temper("convert", self.folder, self.gguf, "--type", "F32")

    def adapt(self, folder, **options):
        return adapt(copy.deepcopy(self.model), folder, **{"target_modules": PROJECTIONS, **options})


def write_tokenizer(folder):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT], vocab_size=300, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def bases(temper, tmp_path_factory):
    kinds = {
        "llama": ("llama", {}),
        "tied": ("llama", {"tie_word_embeddings": True}),
        "qwen2": ("qwen2", {}),
    }
    return {name: Base(temper, tmp_path_factory.mktemp(name), kind, **rest) for name, (kind, rest) in kinds.items()}


@pytest.fixture(scope="module")
def plain_adapter(bases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    bases["llama"].adapt(folder)
    return folder


def test_real_model_matches_peft_and_the_merged_model(logits, real_model, tmp_path):
    tokens = transformers.AutoTokenizer.from_pretrained(real_model)(TEXT).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    unadapted = run(model, tokens)
    adapted = adapt(model, tmp_path / "adapter", target_modules=PROJECTIONS)
    expected = run(adapted, tokens)
    merged = run(adapted.merge_and_unload(), tokens)

    def divergence(actual):
        p, q = (torch.tensor(values).double().log_softmax(-1) for values in (merged, actual))
        return (p.exp() * (p - q)).sum(-1).mean().item()

    print(f"without the adapter: {relative_l2(unadapted, expected):.2e}, KL {divergence(unadapted):.2e}")
    assert divergence(unadapted) > 1e-2
    for flags in ([], ["--decode"]):
        actual = logits(real_model, tokens, "--lora", tmp_path / "adapter", *flags)
        print(f"{len(tokens)} tokens {flags}: {relative_l2(actual, expected):.2e}, KL {divergence(actual):.2e}")
        assert relative_l2(actual, expected) < FLOAT_TOLERANCE
        assert divergence(actual) < 1e-4


PATTERNS = {
    "rank_pattern": {"v_proj": 5, r"layers\.1\.mlp\.up_proj": 33},
    "alpha_pattern": {r"^model\.layers\.0\..*q_proj": 64, "[qo]_proj": 4, "proj": 1000},
}
ENDS = ["embed_tokens", "lm_head"]
CASES = {
    "rank-16-alpha-32": ("llama", {}),
    "rslora": ("llama", {"use_rslora": True, "strength": 0.03}),
    "one-module-of-another-rank": ("llama", {"rank_pattern": {"k_proj": 4}}),
    "patterns-and-rslora": ("llama", PATTERNS | {"use_rslora": True, "strength": 0.03}),
    "rank-1": ("llama", {"r": 1, "lora_alpha": 2}),
    "queries-and-keys": ("llama", {"target_modules": ["q_proj", "k_proj"]}),
    "queries-and-keys-unpermuted": ("qwen2", {"target_modules": ["q_proj", "k_proj"]}),
    "one-layer": ("llama", {"target_modules": ["up_proj"], "layers_to_transform": 1}),
    "embedding": ("llama", {"target_modules": ["embed_tokens"], "r": 7, "lora_alpha": 14}),
    "head": ("llama", {"target_modules": ["lm_head"]}),
    "tied-embedding": ("tied", {"target_modules": ["embed_tokens"]}),
    "tied-head": ("tied", {"target_modules": ["lm_head"]}),
    "tied-factors": ("tied", {"target_modules": ENDS, "ensure_weight_tying": True}),
    "everything": ("llama", {"target_modules": PROJECTIONS + ENDS}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_form_of_model_and_adapter_matches_peft(name, bases, logits, temper, tmp_path):
    base, folder, gguf = bases[CASES[name][0]], tmp_path / "adapter", tmp_path / "adapter.gguf"
    expected = run(base.adapt(folder, **CASES[name][1]))
    assert relative_l2(run(base.model), expected) > 10 * FLOAT_TOLERANCE
    temper("convert", folder, gguf)
    for model in (base.folder, base.gguf):
        for adapter in (folder, gguf):
            assert relative_l2(logits(model, TOKENS, "--lora", adapter), expected) < FLOAT_TOLERANCE
    assert relative_l2(logits(base.gguf, TOKENS[:9], "--lora", gguf, "--decode"), expected[:9]) < FLOAT_TOLERANCE


@pytest.mark.every_backend
@pytest.mark.parametrize(
    "name", ["rank-16-alpha-32", "rslora", "one-module-of-another-rank", "queries-and-keys", "embedding", "tied-head"]
)
def test_scales_permutations_and_ends_match_peft(name, bases, logits, tmp_path):
    base, tokens = bases[CASES[name][0]], TOKENS[:20]
    expected = run(base.adapt(tmp_path / "adapter", **CASES[name][1]), tokens)
    assert relative_l2(run(base.model, tokens), expected) > 10 * FLOAT_TOLERANCE
    assert relative_l2(logits(base.gguf, tokens, "--lora", tmp_path / "adapter"), expected) < FLOAT_TOLERANCE


@pytest.mark.parametrize("name", ["patterns-and-rslora", "everything"])
def test_llama_cpp_reads_a_converted_adapter(name, bases, llama_logits, temper, tmp_path):
    base, gguf = bases["llama"], tmp_path / "adapter.gguf"
    expected = run(base.adapt(tmp_path / "adapter", **CASES[name][1]))
    temper("convert", tmp_path / "adapter", gguf, "--base", base.gguf)
    assert relative_l2(llama_logits(base.gguf, TOKENS, adapter=gguf), expected) < FLOAT_TOLERANCE


@pytest.mark.parametrize("alpha", [None, 12.0])
def test_gguf_adapter_matches_llama_cpp(alpha, bases, logits, llama_logits, tmp_path):
    tensors = factors("blk.0.attn_k", 128, 256, 8) | factors("blk.1.ffn_down", 256, 512, 32)
    adapter = write_gguf_adapter(tmp_path / "adapter.gguf", tensors, alpha)
    expected = llama_logits(bases["llama"].gguf, TOKENS, adapter=adapter)
    assert relative_l2(run(bases["llama"].model), expected) > 10 * FLOAT_TOLERANCE
    assert relative_l2(logits(bases["llama"].gguf, TOKENS, "--lora", adapter), expected) < FLOAT_TOLERANCE


def test_quantized_base_matches_llama_cpp(bases, logits, llama_logits, temper, tmp_path):
    model, folder, gguf = tmp_path / "model.gguf", tmp_path / "adapter", tmp_path / "adapter.gguf"
    bases["llama"].adapt(folder, target_modules=PROJECTIONS + ENDS)
    temper("convert", bases["llama"].folder, model, "--type", "Q4_K_M")
    temper("convert", folder, gguf)
    expected = llama_logits(model, TOKENS, adapter=gguf)
    assert relative_l2(logits(model, TOKENS, "--lora", folder), expected) < QUANTIZED_TOLERANCE


def test_several_adapters_add_up_with_their_scales(bases, logits, temper, tmp_path):
    base, first, second = bases["llama"], tmp_path / "first,of:two", tmp_path / "second.gguf"
    merged = copy.deepcopy(base.model)
    for folder, scale, options in [
        (first, 0.5, {"target_modules": PROJECTIONS + ENDS}),
        (tmp_path / "second", -1.5, {"target_modules": ["k_proj", "up_proj", "embed_tokens"], "r": 9, "lora_alpha": 9}),
    ]:
        alone = base.adapt(folder, seed=int(scale > 0), **options).merge_and_unload().state_dict()
        for name, weight in merged.named_parameters():
            weight += scale * (alone[name] - base.model.get_parameter(name))
    temper("convert", tmp_path / "second", second)
    actual = logits(base.gguf, TOKENS, "--lora-scaled", f"{first}:0.5", "--lora-scaled", f"{second}:-1,{second}:-0.5")
    assert relative_l2(actual, run(merged)) < FLOAT_TOLERANCE


def test_scale_zero_gives_the_bits_of_no_adapter(bases, plain_adapter, logits):
    model = bases["llama"].gguf
    expected = logits(model, TOKENS[:9], "--decode")
    assert np.array_equal(logits(model, TOKENS[:9], "--decode", "--lora-scaled", f"{plain_adapter}:0"), expected)


def test_adapted_decode_rows_do_not_depend_on_their_company(bases, temper, device, tmp_path):
    bases["llama"].adapt(tmp_path, target_modules=PROJECTIONS + ENDS)
    result = temper("check", "-m", bases["llama"].gguf, "--lora", tmp_path, "--device", device, "--quick")
    assert result.stdout.splitlines()[-1].endswith(" passed, 0 failed")


def test_other_commands_take_an_adapter(bases, plain_adapter, temper, device, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    model = ["-m", bases["llama"].gguf, "--device", device]
    for command in (
        ["run", *model, "--raw", "-p", "The tide", "-n", 12, "--temp", 0, "--ignore-eos"],
        ["perplexity", *model, "-f", tmp_path / "text", "-c", 64],
    ):
        without = temper(*command).stdout
        assert temper(*command, "--lora", plain_adapter).stdout != without
        assert temper(*command, "--lora-scaled", f"{plain_adapter}:0").stdout == without
    rows = json.loads(temper("bench", *model, "--lora", plain_adapter, "-p", 8, "-n", 2, "-r", 1, "-o", "json").stdout)
    assert [row["avg_ts"] > 0 for row in rows] == [True, True]
