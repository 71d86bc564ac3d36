"""What the rules in shrinking.py cannot know, by the `model_type` of a config or sub-config."""

_ROPE = {"rope_type": "default", "rope_theta": 1e4}
_ASSISTANT = {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}

# Settings that the defaults lack, or in which they leave a kind of layer out. These are shrunk
# like the rest.
PUBLISHED = {
    "bamba": {"attn_layer_indices": [9, 18, 27]},
    "beit": {"out_indices": [3, 5, 7, 11], "add_fpn": True},
    "blt": {"use_cache": False},  # Its cache asks for a setting that it does not have.
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROPE | {"mrope_section": [2, 1, 1]}}
    },
    "dbrx": {"attn_config": {"rope_theta": 5e5, "clip_qkv": 8}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "dots1": {"n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 6},
    "dots3_note_text": {
        "swa_q_lora_rank": 32,
        "swa_kv_lora_rank": 32,
        "swa_qk_nope_head_dim": 16,
        "swa_v_head_dim": 16,
    },
    "esm": {"vocab_size": 33, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "gemma4_assistant": {"text_config": _ASSISTANT},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "nemotron": {"num_key_value_heads": 8},
    "qwen4_exp_text": {
        "indexer_n_heads": 16,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 2048,
        "indexer_compress_ratio": 4,
    },
    "wav2vec2-bert": {"vocab_size": 32},
    "wav2vec2-conformer": {"vocab_size": 32, "position_embeddings_type": "rotary"},
    "xmod": {"default_language": "en_XX"},
}

# Settings of the small config. These have the last word.
SMALL = {
    "dory": {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 1,
    },
    "dots3_note_text": {"swa_head_dim": 24},
    "efficientnet": {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
    "gemma3n_text": {"num_kv_shared_layers": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "kolibri1_1": {
        "head_dim": 16,
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "indexed_attention", "indexed_attention"],
        "mlp_only_layers": [0],
        "index_layers": [1],
        "kv_source_layers": [0, 1, 1],
        "index_pool_size": 16,
        "index_compression": 4,
        "index_num_local_tokens": 4,
        "index_num_sink_tokens": 2,
    },
    "mamba2": {"hidden_size": 512},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
    },
}
