"""Each block of diffusers' image U-Nets inside a small one, and its other kinds of model."""

import functools

import diffusers
import diffusers.models.unets  # It takes seconds in each process.
import torch

from tests.zoo.trial import Subject, Trial

TEXT_WIDTH = 48

# A block going down, its mirror going up, and what else the U-Net needs for them.
PLAIN_BLOCKS = {
    "DownBlock2D": ("UpBlock2D", {}),
    "AttnDownBlock2D": ("AttnUpBlock2D", {"downsample_type": "resnet", "upsample_type": "resnet"}),
    "ResnetDownsampleBlock2D": (
        "ResnetUpsampleBlock2D",
        {"resnet_time_scale_shift": "scale_shift"},
    ),
    "SkipDownBlock2D": ("SkipUpBlock2D", {"time_embedding_type": "fourier"}),
    "AttnSkipDownBlock2D": ("AttnSkipUpBlock2D", {"time_embedding_type": "fourier"}),
}
CONDITIONED_BLOCKS = {
    "CrossAttnDownBlock2D": ("CrossAttnUpBlock2D", {}),
    "SimpleCrossAttnDownBlock2D": (
        "SimpleCrossAttnUpBlock2D",
        {"mid_block_type": "UNetMidBlock2DSimpleCrossAttn"},
    ),
}


def subjects():
    builders = {f"block/{down}": functools.partial(unet, down) for down in PLAIN_BLOCKS}
    builders |= {f"block/{d}": functools.partial(conditioned_unet, d) for d in CONDITIONED_BLOCKS}
    builders["block/KCrossAttnDownBlock2D"] = upscaler
    builders |= {f"model/{name}": functools.partial(other, name) for name in _others()}
    return [Subject("diffusers", name, build) for name, build in builders.items()]


def _noisy(*shape, key="sample"):
    return {key: torch.randn(2, *shape), "timestep": torch.tensor([7, 420])}


def _text():
    return {"encoder_hidden_states": torch.randn(2, 11, TEXT_WIDTH)}


def _levels(down, up):
    return {
        "down_block_types": (down, down),
        "up_block_types": (up, up),
        "block_out_channels": (32, 64),
        "layers_per_block": 1,
    }


def unet(down):
    up, settings = PLAIN_BLOCKS[down]
    return Trial(
        diffusers.UNet2DModel(**_levels(down, up), **settings), {"noisy": _noisy(3, 32, 32)}
    )


def conditioned_unet(down):
    up, settings = CONDITIONED_BLOCKS[down]
    settings = _levels(down, up) | settings | {"cross_attention_dim": TEXT_WIDTH}
    return Trial(diffusers.UNet2DConditionModel(**settings), {"noisy": _noisy(4, 24, 24) | _text()})


def upscaler():
    model = diffusers.UNet2DConditionModel(
        down_block_types=("KDownBlock2D", *["KCrossAttnDownBlock2D"] * 3),
        up_block_types=(*["KCrossAttnUpBlock2D"] * 3, "KUpBlock2D"),
        block_out_channels=(32, 32, 64, 64),
        cross_attention_dim=TEXT_WIDTH,
        resnet_time_scale_shift="scale_shift",
        time_embedding_type="fourier",
        mid_block_type=None,
        norm_num_groups=None,
        act_fn="gelu",
    )
    return Trial(model, {"noisy": _noisy(4, 32, 32) | _text()})


def other(name):
    settings, inputs = _others()[name]
    return Trial(getattr(diffusers, name)(**settings), {"noisy": inputs})


def _others():
    """The settings and the inputs of each model."""
    coder = _levels("DownEncoderBlock2D", "UpDecoderBlock2D")
    attending = _levels("AttnDownEncoderBlock2D", "AttnUpDecoderBlock2D")
    image, video = ({"sample": torch.randn(2, 3, *more, 32, 32)} for more in ((), (5,)))
    heads = {"num_layers": 2, "num_attention_heads": 4, "attention_head_dim": 24}
    latents = _noisy(4, 16, 16, key="hidden_states")
    joint = heads | {"joint_attention_dim": TEXT_WIDTH, "pooled_projection_dim": 32}
    pooled = _text() | {"pooled_projections": torch.randn(2, 32)}
    return {
        "AutoencoderKL": (attending, image),
        "VQModel": (coder, image),
        "AutoencoderTiny": (
            {"num_encoder_blocks": (1,) * 4, "num_decoder_blocks": (1,) * 4},
            image,
        ),
        "AutoencoderKLWan": ({"base_dim": 8, "num_res_blocks": 1}, video),
        "UNet1DModel": ({"extra_in_channels": 64}, _noisy(2, 256)),
        "UNet3DConditionModel": (
            _levels("CrossAttnDownBlock3D", "CrossAttnUpBlock3D")
            | {"cross_attention_dim": TEXT_WIDTH, "attention_head_dim": 16},
            _noisy(4, 3, 16, 16) | _text(),
        ),
        "DiTTransformer2DModel": (
            heads | {"sample_size": 16},
            latents | {"class_labels": torch.tensor([1, 5])},
        ),
        "PixArtTransformer2DModel": (
            heads | {"sample_size": 16, "cross_attention_dim": TEXT_WIDTH},
            latents | _text(),
        ),
        "SD3Transformer2DModel": (
            joint | {"sample_size": 16, "in_channels": 4, "caption_projection_dim": 96},
            latents | pooled,
        ),
        "FluxTransformer2DModel": (
            joint | {"num_single_layers": 1, "axes_dims_rope": (8, 8, 8)},
            _noisy(49, 64, key="hidden_states")
            | pooled
            | {"timestep": torch.tensor([0.007, 0.42])}
            | {"img_ids": torch.rand(49, 3) * 7, "txt_ids": torch.zeros(11, 3)},
        ),
        "WanTransformer3DModel": (
            heads | {"in_channels": 4, "out_channels": 4, "text_dim": TEXT_WIDTH, "ffn_dim": 160},
            _noisy(4, 3, 12, 12, key="hidden_states") | _text(),
        ),
    }
