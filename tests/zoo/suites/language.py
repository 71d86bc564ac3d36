"""Every causal, masked and sequence-to-sequence language model of transformers."""

from tests.zoo.hugging_face import accepted, padding_mask, small_model, subjects_of, tokens
from tests.zoo.trial import Trial


def subjects():
    yield from subjects_of("language", "causal", "CAUSAL_LM", causal)
    yield from subjects_of("language", "masked", "MASKED_LM", masked)
    yield from subjects_of("language", "seq2seq", "SEQ_TO_SEQ_CAUSAL_LM", seq2seq)


def causal(model_type, class_name):
    model = small_model(model_type, class_name, is_decoder=True)
    calls = _calls(model)
    if model_type in ("rwkv", "xlstm"):  # They overwrite a state that the backward pass needs.
        calls = {label: call | {"use_cache": False} for label, call in calls.items()}
    return Trial(model, calls, _prompt(model, padding_mask().flip(1)))


def masked(model_type, class_name):
    model = small_model(model_type, class_name)
    return Trial(model, _calls(model))


def seq2seq(model_type, class_name):
    model = small_model(model_type, class_name)
    calls = _calls(model)
    for call in calls.values():
        call |= accepted(model, decoder_input_ids=tokens(model))
    return Trial(model, calls, _prompt(model, padding_mask()))


def _calls(model):
    """Without a mask, attention takes another path."""
    text, other, mask = tokens(model), tokens(model), padding_mask()
    labels = text.masked_fill(mask == 0, -100)
    return {
        "padded": {"input_ids": text} | accepted(model, attention_mask=mask, labels=labels),
        "unpadded": {"input_ids": other} | accepted(model, labels=other),
    }


def _prompt(model, mask):
    return {"input_ids": tokens(model)} | accepted(model, attention_mask=mask)
