"""Checkpoints with random weights, small enough to run through the real classes in a blink.

Greedy decoding gives a dozen lower-case letters that depend on the whole input, then stops.
"""

import string

LETTERS = 12

_SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
_TEXT = {**_SMALL, "num_attention_heads": 2, "num_key_value_heads": 2}


def chat_template(turn="<turn>", end="<end>\n", start="", assistant="assistant", **media):
    """Writes each turn's parts in order, with `media` giving the text for each type of part."""
    marks = "".join(
        f"{{% elif part.type == '{kind}' %}}{{{{ {mark!r} }}}}" for kind, mark in media.items()
    )
    return (
        f"{start}{{% for message in messages %}}{turn}{{{{ message.role + '\\n' }}}}"
        "{% if message.content is string %}{{ message.content }}{% else %}"
        "{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}"
        f"{marks}{{% endif %}}{{% endfor %}}{{% endif %}}{{{{ {end!r} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{turn}{{{{ '{assistant}\\n' }}}}{{% endif %}}"
    )


def tiny_vision_model(folder, seed=0):
    """A SmolVLM, which takes video natively and cannot hear."""
    import transformers as tf

    tokenizer = _tokenizer(
        ["<turn>", "<end_of_utterance>"],
        eos_token="<end_of_utterance>",
        image_token="<image>",
        video_token="<video>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
    )
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
    processor = tf.SmolVLMProcessor(
        tf.SmolVLMImageProcessor(**sizes),
        tokenizer,
        tf.SmolVLMVideoProcessor(
            **sizes, video_sampling={"fps": 1, "max_frames": 64, "video_size": sizes["size"]}
        ),
        image_seq_len=16,
        chat_template=chat_template(end="<end_of_utterance>\n", image="<image>"),
    )
    config = tf.SmolVLMConfig(
        text_config={"model_type": "llama", **_text_config(tokenizer)},
        vision_config={**_SMALL, "num_attention_heads": 2, "image_size": 32, "patch_size": 4},
        image_token_id=tokenizer.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    return _save(folder, _random(tf.SmolVLMForConditionalGeneration, config, seed), processor)


def _tokenizer(special, eos_token, bos_token=None, **named):
    """One token a byte, so that a prompt can be read back from its ids."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(special)
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<|endoftext|>",
        eos_token=eos_token,
        bos_token=bos_token,
        extra_special_tokens=named,
    )


def _text_config(tokenizer):
    return {
        **_TEXT,
        "vocab_size": len(tokenizer),
        "max_position_embeddings": 32768,
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "tie_word_embeddings": False,
    }


def _random(model_class, config, seed):
    """With the library's own small initial weights, the output would hardly follow the input."""
    import torch

    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = model_class(config)
        for name, weight in model.named_parameters():
            if "q_norm" in name:
                weight.fill_(1.5)
            elif weight.ndim > 1:
                # Sharp attention, or every step would see the same average of the prompt.
                gain = 4 if "q_proj" in name or "embed_tokens" in name else 1.5
                weight.normal_(std=gain / weight[0].numel() ** 0.5)
    return model


def _save(folder, model, processor, writer=None):
    """`writer` is the part of the model that writes text, where that is not all of it."""
    import torch
    from transformers.utils import logging

    tokenizer = getattr(processor, "tokenizer", processor)
    head = (writer or model).lm_head.weight
    scale = torch.zeros(len(head), 1)
    scale[tokenizer.convert_tokens_to_ids(list(string.ascii_lowercase))] = 5
    scale[tokenizer.eos_token_id] = 1e-3
    with torch.no_grad():
        head *= scale
    # Random weights know no end, so the end token's score is made to soar after some letters.
    model.generation_config.update(
        exponential_decay_length_penalty=(LETTERS - 1, 1e12),
        eos_token_id=tokenizer.eos_token_id,
        _from_model_config=False,
    )
    logging.disable_progress_bar()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
