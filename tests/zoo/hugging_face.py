"""What the suites of transformers share: finding architectures, building them, and text."""

import functools
import inspect

import torch
import transformers
import transformers.modeling_layers  # Most models need it, and it takes seconds in each process.
from transformers.models.auto import modeling_auto

from tests.zoo.shrinking import SPECIAL_TOKENS, VOCABULARY, small_config
from tests.zoo.trial import Subject

MOST_PARAMETERS = 60e6
BATCH, LENGTH, PADDING = 2, 24, 5

transformers.logging.set_verbosity_error()


def subjects_of(suite, task, mapping, build, only=None):
    """A subject for each entry of an auto mapping. `build` takes the model type and the class."""
    classes = getattr(modeling_auto, f"MODEL_FOR_{mapping}_MAPPING_NAMES")
    for model_type in sorted(only or classes):
        names = classes[model_type]
        class_name = names if isinstance(names, str) else names[0]
        yield Subject(
            suite, f"{task}/{model_type}", functools.partial(build, model_type, class_name)
        )


def small_model(model_type, class_name, **settings):
    kind, config = getattr(transformers, class_name), small_config(model_type, **settings)
    for part in (getattr(config, name, None) for name in ("text_config", "decoder")):
        if type(part) is kind.config_class:
            config = part
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in kind._from_config(config).parameters())
    if count > MOST_PARAMETERS:
        raise ValueError(f"{count:,} parameters are left after shrinking")
    model = kind._from_config(config, dtype=torch.float32)
    if model.can_generate():
        _complete(model.generation_config)
    return model


def _complete(generation):
    """Checkpoints bring these tokens, and default configs may not."""
    if generation.decoder_start_token_id is None and generation.bos_token_id is None:
        generation.decoder_start_token_id = 0


def accepted(model, **inputs):
    """The inputs that the model names."""
    names = inspect.signature(model.forward).parameters
    return {name: value for name, value in inputs.items() if name in names}


def tokens(model, length=LENGTH):
    vocabulary = getattr(model.config.get_text_config(), "vocab_size", None) or VOCABULARY
    return torch.randint(5, min(vocabulary, VOCABULARY - SPECIAL_TOKENS), (BATCH, length))


def padding_mask(length=LENGTH, padding=PADDING):
    """The last row is padded on the right."""
    mask = torch.ones(BATCH, length, dtype=torch.long)
    mask[-1, -padding:] = 0
    return mask
