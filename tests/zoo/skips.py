"""The models that do not run on the CPU. One that differs only on "xla" never belongs here."""

_REASONS = {
    "it takes another model's hidden states, not text": [
        "language/causal/gemma4_assistant",
        "language/causal/gemma4_unified_assistant",
    ],
    "it takes codebooks of sound, not text": [
        "language/causal/musicgen",
        "language/causal/musicgen_melody",
    ],
    "it needs sound or an image beside its text": [
        "language/causal/git",
        "language/seq2seq/voxtral_realtime",
        "vision/classify/shieldgemma2",
    ],
    "its parts no longer fit each other once it is shrunk": [
        "language/causal/blt",
        "language/causal/dots3_note",
        "vision/depth/depth_pro",
        "vision/depth/zoedepth",
        "vision/detect/lw_detr",
    ],
    "it has gradients only in training mode, where it draws its hashes": [
        "language/causal/reformer",
        "language/masked/reformer",
    ],
    "its image tower is timm's, and does not shrink": ["language/causal/gemma3n"],
    "its logits have a fixed length of 2,048": ["language/masked/perceiver"],
    "it needs the package natten": ["vision/classify/dinat"],
    "its default config lacks settings that only a checkpoint brings": [
        "vision/detect/pp_doclayout_v2",
        "vision/detect/pp_ocrv5_server_det",
        "vision/detect/pp_ocrv6_medium_det",
        "vision/detect/pp_ocrv6_small_det",
        "vision/segment/sapiens2",
    ],
}
SKIPS = {name: reason for reason, names in _REASONS.items() for name in names}
