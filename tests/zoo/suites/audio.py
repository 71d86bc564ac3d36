"""The models of transformers that classify and transcribe sound."""

import torch

from tests.zoo.hugging_face import BATCH, accepted, padding_mask, small_model, subjects_of, tokens
from tests.zoo.trial import Trial

SAMPLES, FRAMES = 8000, 96


def subjects():
    yield from subjects_of("audio", "classify", "AUDIO_CLASSIFICATION", encoder)
    yield from subjects_of("audio", "ctc", "CTC", transcriber)
    yield from subjects_of("audio", "speaker", "AUDIO_XVECTOR", encoder)
    yield from subjects_of("audio", "seq2seq", "SPEECH_SEQ_2_SEQ", seq2seq, only=ENCODER_DECODERS)


# The others are language models that take a processor's placeholders, and are in that suite.
ENCODER_DECODERS = {"moonshine", "speech_to_text", "speecht5", "whisper"}


def encoder(model_type, class_name):
    model = small_model(model_type, class_name)
    return Trial(model, {"sound": _sound(model)})


def transcriber(model_type, class_name):
    model = small_model(model_type, class_name)
    labels = torch.randint(1, 8, (BATCH, 5))
    return Trial(model, {"sound": _sound(model) | {"labels": labels}})


def seq2seq(model_type, class_name):
    model = small_model(model_type, class_name)
    text = tokens(model)
    call = _sound(model) | {"decoder_input_ids": text, "labels": text}
    return Trial(model, {"sound": call}, None if model_type == "whisper" else _sound(model))


def _sound(model):
    config = getattr(model.config, "encoder_config", None) or model.config
    bins = next(filter(None, (getattr(config, name, None) for name in _BINS)), None)
    if config.model_type == "whisper":
        return {"input_features": torch.randn(BATCH, bins, 2 * config.max_source_positions)}
    if config.model_type == "audio-spectrogram-transformer":
        return {"input_values": torch.randn(BATCH, config.max_length, bins)}
    is_waveform = accepted(model, input_values=None)
    if config.model_type.startswith("granite_speech5"):
        bins *= 4  # It stacks frames.
    if config.model_type.startswith("omniasr"):
        return {
            "input_values": torch.randn(BATCH, 1, SAMPLES),
            "padding_mask": padding_mask(SAMPLES, SAMPLES // 5),
        }
    shape = (SAMPLES,) if is_waveform else (FRAMES, bins)
    sound = {"input_values" if is_waveform else "input_features": torch.randn(BATCH, *shape)}
    return sound | accepted(model, attention_mask=padding_mask(shape[0], shape[0] // 5))


_BINS = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_dim")
