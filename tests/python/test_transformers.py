import copy
import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import transformers
import ziggs
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 64}
SIZES |= {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None, "initializer_range": 0.2}
GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
DECODERS = {
    "gpt2": {},
    "llama": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 9},
    "qwen2_moe": {**GROUPED, "num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
    "gemma2": {**GROUPED, "sliding_window": 9, "attn_logit_softcapping": 2.0},
    "gpt_oss": {**GROUPED, "sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": {**GROUPED, "attention_chunk_size": 11, "num_local_experts": 2, "intermediate_size_mlp": 64},
}
ENCODERS = {"bert": {}, "modernbert": {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2}}
SINKS = {"pattern": "sinks", "sinks": 2, "window": 6}
TOKENS = 40


def seeded(kind):
    auto = AutoModelForCausalLM if kind in DECODERS else AutoModel
    config = AutoConfig.for_model(kind, **SIZES, **(DECODERS | ENCODERS)[kind])
    return auto.from_config(config, attn_implementation="eager").eval()


def padded_batch(device="cpu"):
    """Whole, padded on the left, on the right, and in the middle."""
    real = torch.ones(4, TOKENS, dtype=torch.long, device=device)
    real[1, :7] = real[2, -5:] = real[3, 10:14] = 0
    return {"input_ids": torch.randint(3, 100, real.shape, device=device), "attention_mask": real}


def from_first_tokens(schedule, device):
    """The dense mask of each item of `padded_batch`."""
    mask = schedule.to_dense()[..., :TOKENS, :TOKENS].to(device)
    return torch.cat([mask.roll((first, first), (2, 3)) for first in (0, 7, 0, 0)])


def with_layer_masks(model, masks):
    """A copy on PyTorch's SDPA, whose layers also take these masks."""
    model = copy.deepcopy(model)
    model.set_attn_implementation("sdpa")
    layers = [module for module in model.modules() if hasattr(module, "is_causal")]
    for layer, mask in zip(layers, masks, strict=True):

        def narrow(module, arguments, options, mask=mask):
            own = options["attention_mask"]
            both = mask if own is None else own & mask
            # On a query with no key, which is padding here, some of SDPA's backends give NaN.
            return arguments, {**options, "attention_mask": both | ~both.any(-1, keepdim=True)}

        layer.register_forward_pre_hook(narrow, with_kwargs=True)
    return model


@pytest.mark.parametrize("kind", [*DECODERS, *ENCODERS])
@torch.no_grad()
def test_a_models_own_mask_and_padding_are_honoured(device, kind):
    model, batch = seeded(kind).to(device), padded_batch(device)
    real = batch["attention_mask"].bool()
    expected = model(**batch)[0]
    torch.testing.assert_close(ziggs.transformers.enable(model)(**batch)[0][real], expected[real], atol=2e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@torch.no_grad()
def test_each_layer_takes_its_pattern(device, dtype):
    model, batch = seeded("llama").to(device, dtype), padded_batch(device)
    real = batch["attention_mask"].bool()
    phi3 = ziggs.compile({"pattern": "phi3", "block": 4, "local_blocks": 2, "tokens": 64, "heads": 4})
    masks = [from_first_tokens(each, device) for each in (ziggs.compile(SINKS, tokens=64), phi3)]
    reference = with_layer_masks(model, masks)
    baseline, exact = reference(**batch).logits, reference.double()(**batch).logits

    def error(logits):
        return (logits - exact)[real].abs().max()

    allowed = 2e-4 + 2 * error(baseline)
    assert error(model(**batch).logits) > 3 * allowed
    assert error(ziggs.transformers.enable(model, [SINKS, phi3])(**batch).logits) <= allowed


@pytest.mark.parametrize("fixed", [False, True])
@torch.no_grad()
def test_a_padded_or_packed_sequence_gets_the_pattern_that_it_would_alone(fixed):
    model = ziggs.transformers.enable(seeded("llama"), ziggs.compile(SINKS, tokens=TOKENS) if fixed else SINKS)
    batch = padded_batch()
    tokens, positions = batch["input_ids"][1:2], torch.cat([torch.arange(7), torch.arange(TOKENS - 7)])[None]
    padded = model(**batch, position_ids=(batch["attention_mask"].cumsum(1) - 1).clamp(min=0)).logits[1:2]
    packed = model(tokens, position_ids=positions, use_cache=False).logits
    ends = torch.tensor([0, 7, TOKENS])
    flattened = model(tokens, position_ids=positions, cu_seq_lens_q=ends, cu_seq_lens_k=ends, use_cache=True).logits
    for logits in padded, packed, flattened:
        torch.testing.assert_close(logits[:, 7:], model(tokens[:, 7:]).logits, atol=2e-4, rtol=0)


@torch.no_grad()
def test_packed_sequences_and_a_users_mask():
    model = seeded("llama")
    tokens = torch.randint(3, 100, (2, 300))
    positions = torch.stack([torch.arange(300) % 170, torch.arange(300) % 50])
    additive = torch.where(
        (torch.rand(2, 1, 300, 300) < 0.5) | torch.eye(300).bool(), 0, torch.finfo(torch.float32).min
    )
    calls = {"position_ids": positions, "use_cache": False}, {"attention_mask": additive}
    expected = [model(tokens, **call).logits for call in calls]
    ziggs.transformers.enable(model)
    torch.testing.assert_close([model(tokens, **call).logits for call in calls], expected, atol=2e-4, rtol=0)
    ends = torch.tensor([0, 170, 300])
    flattened = model(tokens[:1], position_ids=positions[:1], cu_seq_lens_q=ends, cu_seq_lens_k=ends, use_cache=True)
    torch.testing.assert_close(flattened.logits, expected[0][:1], atol=2e-4, rtol=0)


@torch.inference_mode()
def test_a_users_mask_is_compiled_once_for_each_pass(monkeypatch):
    model, tokens = ziggs.transformers.enable(seeded("llama")), torch.randint(3, 100, (1, TOKENS))
    monkeypatch.setattr(ziggs._model_masks, "compile", counted := Mock(wraps=ziggs.compile))
    mask = torch.ones(1, 1, TOKENS, TOKENS, dtype=torch.bool)
    model(tokens, attention_mask=mask)
    edited = model(tokens, attention_mask=mask.tril_()).logits
    assert counted.call_count == 2
    torch.testing.assert_close(edited, model(tokens).logits)


@pytest.mark.parametrize("kind", ["llama", "mistral"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@torch.no_grad()
def test_generation_equals_one_pass(kind, cache):
    model, batch = ziggs.transformers.enable(seeded(kind), SINKS), padded_batch()
    batch = {name: tensor[:2] for name, tensor in batch.items()}
    made = model.generate(
        **batch, max_new_tokens=5, output_logits=True, return_dict_in_generate=True, cache_implementation=cache
    )
    real = torch.nn.functional.pad(batch["attention_mask"], (0, 5), value=1)
    whole = model(made.sequences, attention_mask=real, position_ids=(real.cumsum(1) - 1).clamp(min=0)).logits
    torch.testing.assert_close(torch.stack(made.logits, 1), whole[:, -6:-1], atol=2e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)], ids=str)
def test_training_follows_the_same_loss_curve(device, dtype, tolerance):
    model, batch = seeded("llama").to(device).train(), padded_batch(device)
    real = batch["attention_mask"].bool()
    labels = batch["input_ids"].masked_fill(~(real & real.roll(1, 1)), -100)
    reference = with_layer_masks(model, [from_first_tokens(ziggs.compile(SINKS, tokens=TOKENS), device)] * 2)
    curves = []
    for each in ziggs.transformers.enable(model, SINKS), reference:
        optimizer = torch.optim.SGD(each.parameters(), 0.03)
        curves.append([])
        for _ in range(10):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                loss = each(**batch, labels=labels).loss
            loss.backward()
            optimizer.step()
            curves[-1].append(loss.item())
    assert curves[0] == pytest.approx(curves[1], rel=tolerance)
    assert curves[0][-1] < curves[0][0] * 0.7


@torch.no_grad()
def test_a_pretrained_model_gives_the_same_logits():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        model, tokenizer = (
            AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
            AutoTokenizer.from_pretrained(name),
        )
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    text = " ".join(f"Block {block} is loaded once, and then serves {block * 7 % 11} rows." for block in range(30))
    tokens = tokenizer(text, return_tensors="pt").input_ids[:, :256]
    pattern = {"pattern": "sinks", "sinks": 4, "window": 64}
    masks = [ziggs.compile(pattern, tokens=256).to_dense()] * model.config.num_hidden_layers
    expected = with_layer_masks(model, masks)(tokens).logits
    error = (ziggs.transformers.enable(model, pattern)(tokens).logits - expected).abs().max()
    print(f"{name}: {error:.1e}")
    assert error < 1e-3


def test_what_cannot_be_honoured_is_refused():
    longformer = transformers.LongformerModel(transformers.LongformerConfig(**SIZES))
    with pytest.raises(ziggs.InputError, match="LongformerModel cannot be hooked"):
        ziggs.transformers.enable(longformer)
    bart = transformers.BartConfig(d_model=16, encoder_layers=1, decoder_layers=1, vocab_size=9)
    with pytest.raises(ziggs.InputError, match="cross-attention"):
        ziggs.transformers.enable(transformers.BartModel(bart))

    model, tokens = seeded("bert"), torch.ones(1, TOKENS, dtype=torch.long)
    with pytest.raises(ziggs.InputError, match="3 patterns, but BertModel has 2"):
        ziggs.transformers.enable(model, [None] * 3)
    assert model.config._attn_implementation == "eager"
    ziggs.transformers.enable(model, {"pattern": "bigbird", "tokens": 512})
    with pytest.raises(ziggs.InputError, match=r"40 tokens, but the pattern is for 512.*crop=True"):
        model(tokens)
    with pytest.raises(ziggs.InputError, match="position_bias"):
        model(tokens, position_bias=torch.zeros(1))


def test_the_longformer_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["longformer.py"])
    runpy.run_path(Path(__file__).parents[2] / "docs/example/longformer.py", run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4
