"""One model of each of timm's families, with its published widths and few blocks."""

import functools

import timm
import torch

from tests.zoo.trial import Subject, Trial

SIZE_WORDS = ["atto", "femto", "pico", "nano", "xxs", "tiny", "_xs", "_t", "small", "_s", "b0"]
SIZE_WORDS += ["18", "26", "050", "50"]

CHOSEN = {"densenet": "densenet121", "senet": "legacy_seresnet18"}
SETTINGS = {"vision_transformer_sam": {"img_size": 256}}
# Their runs of equal modules are branches, and not a stack.
KEEP_DEPTH = {"edgenext", "efficientvit_msra", "hgnet", "res2net"}


def subjects():
    for family in timm.list_modules():
        name = CHOSEN.get(family) or _smallest(family)
        yield Subject("timm", f"{family}/{name}", functools.partial(classifier, family, name))


def _smallest(family):
    """Goes by the name, since building every model to count its weights takes minutes."""

    def size(name):
        return next((i for i, word in enumerate(SIZE_WORDS) if word in name), len(SIZE_WORDS))

    return min(timm.list_models(module=family, exclude_filters="test_*"), key=size)


def classifier(family, name):
    model = timm.create_model(name, num_classes=10, **SETTINGS.get(family, {}))
    if family not in KEEP_DEPTH:
        _drop_repeats(model)
    config = model.pretrained_cfg
    size = config.get("min_input_size", (3, 96, 96))
    if config.get("fixed_input_size"):
        size = config["input_size"]
    if side := SETTINGS.get(family, {}).get("img_size"):
        size = (3, side, side)
    return Trial(model, {"images": (torch.randn(2, *size),)})


def _drop_repeats(module):
    """Keeps two blocks of a run of equal ones, which may alternate, as shifted windows do."""
    if type(module) in (torch.nn.Sequential, torch.nn.ModuleList):
        shapes = [[p.shape for p in block.parameters()] for block in module]
        for i in reversed(range(2, len(module))):
            if shapes[i] and shapes[i] == shapes[i - 1] == shapes[i - 2]:
                del module[i]
    for child in module.children():
        _drop_repeats(child)
