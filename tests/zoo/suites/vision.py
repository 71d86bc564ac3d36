"""The models of transformers that classify, segment and detect in images, or classify videos."""

import torch

from tests.zoo.hugging_face import BATCH, padding_mask, small_model, subjects_of, tokens
from tests.zoo.trial import Trial

IMAGE_TASKS = {
    "classify": "IMAGE_CLASSIFICATION",
    "segment": "SEMANTIC_SEGMENTATION",
    "depth": "DEPTH_ESTIMATION",
    "detect": "OBJECT_DETECTION",
    "upscale": "IMAGE_TO_IMAGE",
}


def subjects():
    for task, mapping in IMAGE_TASKS.items():
        yield from subjects_of("vision", task, mapping, on_images)
    yield from subjects_of("vision", "video", "VIDEO_CLASSIFICATION", on_videos)


def on_images(model_type, class_name):
    model = small_model(model_type, class_name)
    for layer in model.modules():
        if getattr(layer, "out_channels", None) == 1 and getattr(layer, "bias", None) is not None:
            torch.nn.init.ones_(layer.bias)  # A depth ends in a ReLU, which could hide everything.
    if model_type == "imagegpt":  # Its pixels are tokens.
        return Trial(model, {"images": (tokens(model),)})
    if model_type == "siglip2":  # It takes patches.
        grids = torch.tensor([[8, 8], [4, 12]])
        patches = torch.randn(BATCH, 64, 3 * model.config.vision_config.patch_size**2)
        return Trial(model, {"images": (patches, padding_mask(64, 16), grids)})
    return Trial(
        model, {"images": {"pixel_values": torch.randn(BATCH, *_image_shape(model.config))}}
    )


def on_videos(model_type, class_name):
    model = small_model(model_type, class_name)
    frames = getattr(model.config, "num_frames", None) or model.config.frames_per_clip
    videos = torch.randn(BATCH, frames, *_image_shape(model.config))
    return Trial(model, {"videos": (videos,)})


def _image_shape(config):
    config = getattr(config, "vision_config", None) or config
    parts = (config, getattr(config, "backbone_config", None))
    size = next(filter(None, (getattr(part, "image_size", None) for part in parts)), 128)
    return getattr(config, "num_channels", 3), *((size, size) if type(size) is int else size)
