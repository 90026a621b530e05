"""Qwen3.5 and Qwen3.6: gated delta nets, gated attention, the gated shared expert, and the MTP head."""

import copy
import dataclasses
import json
import shutil

import numpy as np
import pytest
from test_adapters import adapt, write_tokenizer
from test_deepseek import assert_rows_match
from test_models import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, TOKENS

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

COMMON = {
    "vocab_size": 512, "hidden_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2,
    "head_dim": 256, "max_position_embeddings": 512, "linear_num_key_heads": 2, "linear_num_value_heads": 6,
}  # fmt: skip
CONFIGS = {
    "dense": {"model_type": "qwen3_5_text", "intermediate_size": 192},
    "experts": {
        "model_type": "qwen3_5_moe_text", "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 96, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
    },
    "odd": {
        "model_type": "qwen3_5_text", "intermediate_size": 64, "head_dim": 64, "linear_key_head_dim": 16,
        "linear_value_head_dim": 48, "linear_conv_kernel_dim": 2, "linear_num_value_heads": 2,
        "tie_word_embeddings": True, "layer_types": ["full_attention", "linear_attention"] * 2,
        "rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.5, "mrope_section": [6, 5, 5]},
    },
}  # fmt: skip
PUBLISHED = ["dense", "experts"]


@pytest.fixture(scope="module", autouse=True)
def inference_on_one_thread():
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


def random_model(seed, **options):
    """Each branch is half as strong as the embedding. Were it stronger, the norms of small heads would magnify a GPU's
    f16 roundings past the tolerance, in `transformers` just as in Temper."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(COMMON | options))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    torch.manual_seed(seed)
    for key, weight in model.named_parameters():
        mean = 1.0 if "linear_attn.norm" in key else -2.0 if "A_log" in key else 0.0
        weight.normal_(mean, weight.shape[-1] ** -0.5 if weight.dim() > 1 else 0.2 if "norm" in key else 1.0)
        if any(name in key for name in ("out_proj", "o_proj", "down_proj")):
            weight.mul_(0.5)
    model.model.embed_tokens.weight.normal_()
    return model.eval()


class Hybrid:
    """A tiny model: as `transformers` saves it, as Qwen publishes it with an MTP head, and converted from that."""

    def __init__(self, temper, root, options):
        self.model = random_model(0, **options)
        self.saved, self.published, self.gguf = root / "saved", root / "published", root / "model.gguf"
        self.model.save_pretrained(self.saved)

        # `transformers` has no MTP head, but it is one of its attention blocks and a final norm, behind a projection.
        self.block = random_model(1, **options | {"num_hidden_layers": 1, "layer_types": ["full_attention"]}).model
        width = COMMON["hidden_size"]
        self.join = torch.randn(width, 2 * width) * (2 * width) ** -0.5
        self.token_gain, self.hidden_gain = (0.2 * torch.randn(width) for _ in range(2))

        tensors = {key.replace("model.", "model.language_model."): v for key, v in self.model.state_dict().items()}
        tensors |= {f"mtp.{key}": value for key, value in self.block.state_dict().items() if "embed" not in key}
        tensors |= {"mtp.fc.weight": self.join, "model.visual.merger.norm.weight": torch.ones(8)}
        tensors["mtp.pre_fc_norm_embedding.weight"] = self.token_gain
        tensors["mtp.pre_fc_norm_hidden.weight"] = self.hidden_gain
        text = json.loads((self.saved / "config.json").read_text()) | {"mtp_num_hidden_layers": 1}
        config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text, "vision_config": {}}
        self.published.mkdir()
        (self.published / "config.json").write_text(json.dumps(config))
        safetensors.save_file({key: v.clone() for key, v in tensors.items()}, self.published / "model.safetensors")
        write_tokenizer(self.published)
        temper("convert", self.published, self.gguf, "--type", "F32")

    def draft(self, tokens, guesses):
        """The MTP head's logits after `tokens`, and then after each of `guesses`."""

        def norm(x, gain):
            return torch.nn.functional.rms_norm(x, gain.shape, 1 + gain, 1e-6)

        hidden = self.model.model(torch.tensor([tokens[:-1]])).last_hidden_state[0]
        hidden = torch.cat([torch.zeros_like(hidden[:1]), hidden])
        for count in range(len(guesses) + 1):
            embedded = self.model.model.embed_tokens(torch.tensor([*tokens, *guesses[:count]]))
            x = torch.cat([norm(embedded, self.token_gain), norm(hidden, self.hidden_gain)], 1) @ self.join.T
            hidden = torch.cat([hidden, self.block(inputs_embeds=x[None]).last_hidden_state[0, -1:]])
        return self.model.lm_head(hidden[len(tokens) :]).numpy()


@pytest.fixture(scope="module")
def hybrids(temper, tmp_path_factory):
    return {name: Hybrid(temper, tmp_path_factory.mktemp(name), options) for name, options in CONFIGS.items()}


@pytest.mark.parametrize("name", CONFIGS)
def test_folder_matches_transformers(name, hybrids, logits):
    hybrid = hybrids[name]
    expected = hybrid.model(torch.tensor([TOKENS])).logits[0].numpy()
    assert_rows_match(logits(hybrid.saved, TOKENS), expected, FLOAT_TOLERANCE)
    assert_rows_match(logits(hybrid.published, TOKENS, "--decode"), expected, FLOAT_TOLERANCE)
    assert_rows_match(logits(hybrid.gguf, TOKENS, "-ub", 41), expected, FLOAT_TOLERANCE)
    assert_rows_match(logits(hybrid.gguf, TOKENS[:9], "-ub", 2), expected[:9], FLOAT_TOLERANCE)


@pytest.mark.parametrize("name", PUBLISHED)
def test_converted_folder_matches_in_llama_cpp(name, hybrids, llama_logits):
    expected = hybrids[name].model(torch.tensor([TOKENS])).logits[0].numpy()
    assert_rows_match(llama_logits(hybrids[name].gguf, TOKENS), expected, FLOAT_TOLERANCE)


def fuse_experts(tensors):
    for tensor in tensors:
        if "ffn_gate_exps" in tensor.name:
            width, hidden, experts = tensor.dims
            yield dataclasses.replace(
                tensor, name=tensor.name.replace("gate", "gate_up"), dims=(width, 2 * hidden, experts)
            )
        elif "ffn_up_exps" not in tensor.name:
            yield tensor


@pytest.mark.parametrize(
    ("name", "mix", "change"),
    [
        ("tiny-qwen35", "F32", iter),
        ("tiny-qwen35", "Q8_0", iter),
        ("tiny-qwen35moe", "F32", iter),
        ("tiny-qwen35moe", "F32", fuse_experts),
    ],
)
def test_gguf_matches_llama_cpp(name, mix, change, logits, llama_logits, synth, tmp_path):
    shape = synth.SHAPES[name]
    metadata = (
        {"general.architecture": shape.arch} | synth.model_metadata(shape) | synth.tokenizer_metadata(shape.vocab)
    )
    path = tmp_path / "model.gguf"
    synth.write_gguf(path, metadata, list(change(synth.model_tensors(shape, mix, 1.0))), seed=0)
    bound = (FLOAT_TOLERANCE, 0.98) if mix == "F32" else (QUANTIZED_TOLERANCE, 0.9)
    assert_rows_match(logits(path, TOKENS), llama_logits(path, TOKENS), *bound)


@pytest.mark.parametrize("name", CONFIGS)
def test_mtp_head_matches_the_reference(name, hybrids, logits):
    hybrid = hybrids[name]
    for path, tokens, flags in [
        (hybrid.published, TOKENS, []),
        (hybrid.gguf, TOKENS[:52], ["-ub", 17]),
        (hybrid.gguf, TOKENS[:63], ["--decode"]),
        (hybrid.gguf, TOKENS[:2], []),
    ]:
        actual = logits(path, tokens, "--mtp", 3, *flags)
        assert_rows_match(actual, hybrid.draft(tokens, actual.argmax(1)[:-1].tolist()), FLOAT_TOLERANCE)


def test_a_model_without_an_mtp_head_says_so(hybrids, temper, synth_model, tmp_path):
    for path in (hybrids["dense"].saved, synth_model("tiny-llama")):
        assert "has no MTP head" in temper.error(
            "logits", "-m", path, "--tokens", "1,2", "--mtp", 1, "-o", tmp_path / "o"
        )


@pytest.mark.parametrize("name", PUBLISHED)
def test_adapter_matches_peft_in_every_form(name, hybrids, temper, logits, tmp_path):
    hybrid = hybrids[name]
    linear = {
        key.split(".")[-1] for key, module in hybrid.model.model.named_modules() if type(module) is torch.nn.Linear
    }
    folder, converted = tmp_path / "adapter", tmp_path / "adapter.gguf"
    modules = rf".*(attn|mlp|shared_expert)\.({'|'.join(linear)})"
    adapted = adapt(copy.deepcopy(hybrid.model), folder, strength=0.2, r=4, lora_alpha=8, target_modules=modules)
    expected = adapted(torch.tensor([TOKENS])).logits[0].numpy()
    assert np.linalg.norm(logits(hybrid.gguf, TOKENS) - expected) > 0.2 * np.linalg.norm(expected)
    temper("convert", folder, converted, "--base", hybrid.gguf, "--type", "F32")
    for path, adapter, flags in [
        (hybrid.saved, folder, []),
        (hybrid.gguf, folder, ["--decode"]),
        (hybrid.saved, converted, []),
    ]:
        assert_rows_match(logits(path, TOKENS, "--lora", adapter, *flags), expected, FLOAT_TOLERANCE)


@pytest.mark.parametrize(("shape", "cache"), [("tiny-qwen35", "q4_0"), ("tiny-qwen35moe", "f16")])
def test_rows_do_not_depend_on_company_or_on_rejected_drafts(shape, cache, temper, device, synth_model):
    model = synth_model(shape, "Q4_K_M", "--mtp")
    lines = temper("check", "-m", model, "--quick", "--device", device, "-ctk", cache).stdout.splitlines()
    assert [f"same bits after {right} of 4 drafts are accepted" for right in range(5)] == lines[:5]
    assert lines[-1] == "16 passed, 0 failed"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"linear_conv_kernel_dim": 5}, "ssm.conv_kernel is 5; the most is 4"),
        ({"linear_key_head_dim": 256}, "head size is 256"),
        ({"linear_num_key_heads": 4}, "6 value heads cannot share 4 key heads"),
        ({"layer_types": ["sliding_attention"] * 4}, "layer_types holds 'sliding_attention'"),
    ],
)
def test_what_cannot_run_is_refused(change, cause, hybrids, temper, tmp_path):
    saved = hybrids["dense"].saved
    (tmp_path / "model.safetensors").symlink_to(saved / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(json.loads((saved / "config.json").read_text()) | change))
    assert cause in temper.error("logits", "-m", tmp_path, "--tokens", "1", "-o", tmp_path / "out.npy")


@pytest.mark.parametrize(("expert", "cause"), [(1, "missing"), (4_000_000_000, "most experts")])
def test_convert_refuses_a_broken_stack_in_a_block_that_is_not_loaded(expert, cause, hybrids, temper, tmp_path):
    folder = shutil.copytree(hybrids["experts"].published, tmp_path / "model")
    tensors = safetensors.load_file(folder / "model.safetensors")
    tensors[f"mtp.layers.1.mlp.experts.{expert}.up_proj.weight"] = torch.zeros(64, 128)
    safetensors.save_file(tensors, folder / "model.safetensors")
    assert cause in temper.error("convert", folder, tmp_path / "model.gguf")


def test_states_count_towards_memory(temper, synth, tmp_path):
    shape = dataclasses.replace(synth.SHAPES["tiny-qwen35"], layers=1, width=32, delta_heads=(1, 4096))
    path = tmp_path / "model.gguf"
    metadata = {"general.architecture": shape.arch} | synth.model_metadata(shape)
    synth.write_gguf(path, metadata, list(synth.model_tensors(shape, "Q4_0", 1.0)), seed=0)
    cause = temper.error("bench", "-m", path, "--device", "cpu", "-p", 0, "-n", 1, "-npl", 4096)  # 1.5 TB of them.
    assert "not enough memory" in cause
