"""Shrinks a config of transformers by rules on the names of its settings.

Head counts stay as published, and so does one layer of each kind.
"""

import dataclasses
import re

from transformers import CONFIG_MAPPING, PreTrainedConfig

from tests.zoo.overrides import PUBLISHED, SMALL

VOCABULARY = 500
SPECIAL_TOKENS = 40  # The last of the vocabulary take the place of those beyond it.
MOST_LAYERS = 5

WIDTH = ("hidden_size", "d_model", "n_embd", "emb_dim", "dim", "hidden_dim")
HEADS = (
    "num_attention_heads",
    "encoder_attention_heads",
    "num_heads",
    "n_heads",
    "n_head",
    "attention_heads",
    "num_encoder_attention_heads",
    "encoder_num_attention_heads",
)
DEPTH = ("num_hidden_layers", "num_layers", "n_layers", "n_layer", "depth", "num_blocks")
# A model whose head reads its layers by their numbers keeps them all.
TAPS = ("out_indices", "out_features", "backbone_out_indices")

# Settings that are the width, or a multiple of it, wherever the published numbers say so.
FOLLOWS_WIDTH = re.compile(
    r".*hidden_(size|dim)(_global)?|.*embed(ding)?_(size|dim|proj_dim)|lru_width|input_size"
    r"|(projection|projector_input|projector_output|adapter_out|adapter_in)_(size|dim)"
    r"|(pooler_output|prediction_head|adapter_input)_size|d_model"
)
HEAD_SIZE = re.compile(r"(swa_|global_|cross_)?head_dim|d_kv|d_head|dim_head|kv_channels")
LAYER_INDICES = re.compile(
    r"(cross_attention|moe|mlp_only|index)_layers|full_attn_idxs|hybrid_layer_ids"
    r"|attn_layer_indices|global_attn_indexes|window_block_indexes|intermediate_layers_indices"
)
TOKEN = re.compile(r".*token_(id|index)")

# The most that a setting may be. The first pattern that matches its whole name counts.
LIMITS = {
    r".*(moe|expert|experts|shared)_(intermediate|ffn_hidden)_size": 48,
    r".*intermediate_size(_mlp)?|.*ffn_(dim|hidden_size)|d_ff|dff|dim_ff|[dn]_inner|mlp_dim": 160,
    r"(.*_)?vocab_size(_per_layer_input|_base)?|encoder_hash_byte_group_vocab": VOCABULARY,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num": 8,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 3,
    r"n_group|num_expert_group": 4,
    r"topk_group": 2,
    r"(.*_)?(en|de)coder(_num_hidden)?_layers|conf_num_hidden_layers|num_global_layers": 2,
    r"attn_layer_period|num_self_attends_per_block": 2,
    r"first_k_dense_replace|num_dense_layers|attn_layer_offset": 1,
    r".*_lora_rank|adapter_rank|hc_lowrank|hidden_size_per_layer_input": 32,
    r"(swa_)?(qk_nope|v)_head_dim|linear_(key_|value_)?head_dim|index_head_dim": 16,
    r"indexer_head_dim": 32,
    r"(swa_)?qk_rope_head_dim|rotary_dim|mamba_head_dim": 8,
    r"(ssm_)?state_size|mamba_d_state": 16,
    # Windows and chunks are shorter than the text, or they would do nothing.
    r"sliding_window(_size)?|attention_(chunk|window)_size|attention_window|local_attention": 8,
    r"(mamba_)?chunk_size|index_topk|indexer_budget|local_radius|keep_window_size": 8,
    r"max_(encoder_)?position_embeddings|n_positions|max_seq_len": 2048,
    r"image_size|crop_size": 224,
    r"num_frames|frames_per_clip": 4,
    r"max_source_positions|max_length": 64,
    r"num_queries": 20,
    r"d_latents": 256,
    r"num_filters": 4,
    r"num_conv_pos_embeddings": 16,
    r"conv_dim": 32,
    r"depths|num_block_repeats|block_sizes|stage_numb_of_layers|n_attn_blocks": 2,
}


def small_config(model_type, **settings):
    return _shrink(CONFIG_MAPPING[model_type], settings, {}, {})


def _shrink(kind, given, widths, tokens):
    """`widths` and `tokens` map published numbers to small ones, for a whole tree of configs."""
    given = given | PUBLISHED.get(kind.model_type, {})
    published = kind(**given)
    fields = {field.name for field in dataclasses.fields(kind)} | given.keys()
    stored = vars(published)
    values = {key: stored.get(kind.attribute_map.get(key, key)) for key in sorted(fields)}
    small = {}
    for key, value in values.items():
        if isinstance(value, PreTrainedConfig) and value.model_type != "timm_backbone":
            small[key] = _shrink(type(value), _given_to(kind, key, given), widths, tokens)
    small |= _limited(values)
    if not any((values | given).get(key) for key in TAPS):
        small |= _shallow(values | small)
    small |= _narrow(values, widths)
    small |= _special_tokens(values, tokens)
    return kind(**given | small | SMALL.get(kind.model_type, {}))


def _given_to(kind, key, given):
    spec = kind.sub_configs_defaults.get(key)
    settings = given.get(key) or (spec and spec.init_kwargs) or {}
    return {name: value for name, value in settings.items() if name != "model_type"}


def _first(values, keys):
    return next((key for key in keys if type(values.get(key)) is int), None)


def _limited(values):
    small = {}
    for key, value in values.items():
        limit = next((n for pattern, n in LIMITS.items() if re.fullmatch(pattern, key)), None)
        if limit and type(value) is int:
            small[key] = min(value, limit)
        elif limit and isinstance(value, list | tuple) and all(type(n) is int for n in value):
            small[key] = type(value)(min(n, limit) for n in value)
    return small


def _narrow(values, widths):
    small = {}
    if width := _first(values, WIDTH):
        heads = values.get(_first(values, HEADS), 2)
        size = next((n for n in (64, 32, 16) if heads * n <= 512), 8)
        small[width] = min(values[width], heads * size)
        widths[values[width]] = small[width]
    for key, value in values.items():
        if key == "head_dim" and value is None and width:
            small[key] = size
        if type(value) is not int or key == width:
            continue
        if HEAD_SIZE.fullmatch(key) and width:
            small[key] = min(value, size)
        elif FOLLOWS_WIDTH.fullmatch(key) and value in widths:
            small[key] = widths[value]
    return small


def _shallow(values):
    """Keeps the first layer of each kind, and renumbers the settings that go by layer."""
    if not (depth := _first(values, DEPTH)) or "depths" in values:
        return {}
    count = values[depth]
    lists = {key: value for key, value in values.items() if isinstance(value, list | tuple)}
    indices = {key: value for key, value in lists.items() if LAYER_INDICES.fullmatch(key)}
    per_layer = {
        key: value
        for key, value in lists.items()
        if len(value) == count
        and key not in indices
        and re.search("layer|_types|_list|_pattern|windows|_size", key)
    }
    kinds = [
        repr([[x[i] for x in per_layer.values()], [i in x for x in indices.values()]])
        for i in range(count)
    ]
    kept = sorted({kinds.index(kind) for kind in kinds})[:MOST_LAYERS]
    if len(kept) < 2:
        kept = range(min(count, 2))
    small = {depth: len(kept)}
    small |= {key: type(x)(x[i] for i in kept) for key, x in per_layer.items()}
    return small | {key: [n for n, i in enumerate(kept) if i in x] for key, x in indices.items()}


def _special_tokens(values, tokens):
    def renumber(token):
        if isinstance(token, list | tuple):
            return [renumber(each) for each in token]
        if token is None or token < VOCABULARY - SPECIAL_TOKENS:
            return token
        return tokens.setdefault(token, VOCABULARY - 1 - len(tokens))

    return {key: renumber(value) for key, value in values.items() if TOKEN.fullmatch(key)}
