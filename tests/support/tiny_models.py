"""Checkpoints with random weights, small enough to run through the real classes in a blink.

Greedy decoding gives a dozen lower-case letters that depend on the whole input, then stops.
"""

import string
from itertools import pairwise

LETTERS = 12
SOUNDS = 10
QWEN_HEARS_S = 32

_SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
_TEXT = {**_SMALL, "num_attention_heads": 2, "num_key_value_heads": 2}
_MROPE = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [2, 3, 3]}
_CODES = {"pad": 28, "start": 29, "end": 30, "mask": 31}
_VOCODER = {
    "dit_config": {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "head_dim": 8,
        "emb_dim": 8,
        "num_embeds": 32,
        "mel_dim": 8,
        "enc_emb_dim": 8,
        "enc_dim": 8,
        "enc_channels": [8, 8, 8, 8, 24],
        "enc_attention_channels": 4,
        "enc_se_channels": 4,
    },
    "bigvgan_config": {
        "mel_dim": 8,
        "upsample_initial_channel": 64,
        "resblock_kernel_sizes": [3],
        "resblock_dilation_sizes": [[1, 3, 5]],
    },
}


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


def tiny_image_model(folder, seed=0):
    """A LLaVA, whose processor knows only images."""
    import transformers as tf

    tokenizer = _tokenizer(["<turn>", "<end>"], eos_token="<end>", image_token="<image>")
    processor = tf.LlavaProcessor(
        tf.CLIPImageProcessor(size={"height": 32, "width": 32}, do_center_crop=False),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=chat_template(image="<image>"),
    )
    vision = {**_SMALL, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = tf.LlavaConfig(
        text_config={"model_type": "llama", **_text_config(tokenizer)},
        vision_config={"model_type": "clip_vision_model", **vision},
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    return _save(folder, _random(tf.LlavaForConditionalGeneration, config, seed), processor)


def tiny_text_model(folder, seed=0, kind="llama", **changes):
    import transformers as tf

    tokenizer = _tokenizer(["<turn>", "<end>", "<think>", "</think>"], eos_token="<end>")
    tokenizer.chat_template = chat_template()
    config = tf.AutoConfig.for_model(kind, **{**_text_config(tokenizer), **changes})
    return _save(folder, _random(tf.AutoModelForCausalLM.from_config, config, seed), tokenizer)


def tiny_qwen_vl(folder, kind, seed=0):
    """`kind` is qwen2_vl, qwen2_5_vl or qwen3_vl."""
    import transformers as tf

    tokenizer = _tokenizer(
        ["<turn>", "<end>"],
        eos_token="<end>",
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        vision_start_token="<|vision_start|>",
        vision_end_token="<|vision_end|>",
    )
    name = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL", "qwen3_vl": "Qwen3VL"}[kind]
    processor = getattr(tf, f"{name}Processor")(
        tf.Qwen2VLImageProcessor(),
        tokenizer,
        tf.Qwen3VLVideoProcessor() if kind == "qwen3_vl" else tf.Qwen2VLVideoProcessor(),
        chat_template=chat_template(video="<|vision_start|><|video_pad|><|vision_end|>"),
    )
    sizes = {"intermediate_size": 32, "out_hidden_size": 32}
    vision = {
        "qwen2_vl": {"embed_dim": 32},
        "qwen2_5_vl": {**sizes, "fullatt_block_indexes": [0]},
        "qwen3_vl": {**sizes, "deepstack_visual_indexes": [0], "num_position_embeddings": 16},
    }[kind]
    config = tf.AutoConfig.for_model(
        kind,
        text_config={**_text_config(tokenizer), "head_dim": 16, "rope_parameters": dict(_MROPE)},
        vision_config={"depth": 1, "hidden_size": 32, "num_heads": 2, **vision},
        tie_word_embeddings=False,
        **{
            f"{mark}_token_id": getattr(tokenizer, f"{mark}_token_id")
            for mark in ("image", "video", "vision_start", "vision_end")
        },
    )
    model = _random(getattr(tf, f"{name}ForConditionalGeneration"), config, seed)
    return _save(folder, model, processor)


def tiny_gemma4(folder, seed=0, hears=True, **text_changes):
    import transformers as tf

    tokenizer = _tokenizer(
        ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|think|>"],
        eos_token="<eos>",
        bos_token="<bos>",
        image_token="<|image|>",
        boi_token="<|image>",
        eoi_token="<image|>",
        audio_token="<|audio|>",
        boa_token="<|audio>",
        eoa_token="<audio|>",
    )
    patches = {"patch_size": 4, "pooling_kernel_size": 2}
    processor = tf.Gemma4Processor(
        tf.Gemma4AudioFeatureExtractor(),
        tf.Gemma4ImageProcessor(**patches),
        tokenizer,
        tf.Gemma4VideoProcessor(**patches),
        chat_template=chat_template(
            "<|turn>", "<turn|>\n", "<bos>", "model", video="<|video|>", audio="<|audio|>"
        ),
    )
    audio = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "subsampling_conv_channels": [128, 4],
        "output_proj_dims": 32,
        "use_clipped_linears": False,
    }
    config = tf.Gemma4Config(
        text_config={
            **_text_config(tokenizer),
            "head_dim": 16,
            "global_head_dim": 16,
            "layer_types": ["sliding_attention", "full_attention"],
            "vocab_size_per_layer_input": len(tokenizer),
            "hidden_size_per_layer_input": 8,
            **text_changes,
        },
        vision_config={**_TEXT, **patches, "head_dim": 16, "position_embedding_size": 128},
        audio_config=audio if hears else None,
        video_token_id=processor.video_token_id,
        eoa_token_index=tokenizer.eoa_token_id,
        tie_word_embeddings=False,
        **{
            f"{name}_token_id": getattr(tokenizer, f"{name}_token_id")
            for name in ("image", "boi", "eoi", "audio", "boa")
        },
    )
    model = _random(tf.Gemma4ForConditionalGeneration, config, seed)
    return _save(folder, model, processor)


def tiny_qwen_omni(folder, seed=0, talker=True, sounds=SOUNDS):
    """Whole, with a talker that makes `sounds` codes of 20 ms of noise, or its thinker alone."""
    import torch
    import transformers as tf

    tokenizer = _tokenizer(
        ["<|im_start|>", "<|im_end|>"],
        eos_token="<|im_end|>",
        image_token="<|IMAGE|>",
        video_token="<|VIDEO|>",
        audio_token="<|AUDIO|>",
        vision_bos_token="<|vision_bos|>",
        vision_eos_token="<|vision_eos|>",
        audio_bos_token="<|audio_bos|>",
        audio_eos_token="<|audio_eos|>",
    )
    processor = tf.Qwen2_5OmniProcessor(
        tf.Qwen2VLImageProcessor(),
        tf.Qwen2VLVideoProcessor(),
        tf.WhisperFeatureExtractor(feature_size=128, chunk_length=QWEN_HEARS_S),
        tokenizer,
        chat_template=chat_template(
            "<|im_start|>",
            "<|im_end|>\n",
            video="<|vision_bos|><|VIDEO|><|vision_eos|>",
            audio="<|audio_bos|><|AUDIO|><|audio_eos|>",
        ),
    )
    marks = {
        "image_token_index": tokenizer.image_token_id,
        "video_token_index": tokenizer.video_token_id,
        "audio_token_index": tokenizer.audio_token_id,
        "vision_start_token_id": tokenizer.vision_bos_token_id,
        "audio_start_token_id": tokenizer.audio_bos_token_id,
        "audio_end_token_id": tokenizer.audio_eos_token_id,
    }
    rope = dict(_MROPE)
    thinker = {
        **marks,
        "text_config": {**_text_config(tokenizer), "rope_parameters": rope},
        "vision_config": {
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 32,
            "fullatt_block_indexes": [0],
        },
        "audio_config": {
            "encoder_layers": 1,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 32,
            "d_model": 32,
            "output_dim": 32,
        },
    }
    if not talker:
        config = tf.Qwen2_5OmniThinkerConfig(**thinker)
        model = _random(tf.Qwen2_5OmniThinkerForConditionalGeneration, config, seed)
        return _save(folder, model, processor)
    pad = tokenizer.pad_token_id
    config = tf.Qwen2_5OmniConfig(
        thinker_config=thinker,
        talker_config={
            **_TEXT,
            **marks,
            **{f"tts_text_{name}_token_id": pad for name in ("start", "end", "pad")},
            **{f"tts_codec_{name}_token_id": code for name, code in _CODES.items()},
            "vocab_size": 32,
            "embedding_size": 32,
            "head_dim": 16,
            "rope_parameters": rope,
        },
        token2wav_config=_VOCODER,
    )
    model = _random(tf.Qwen2_5OmniForConditionalGeneration, config, seed)
    _make_count(model.talker, sounds)
    _save(folder, model, processor, model.thinker)
    voices = {
        name: {"bos_token": pad, "cond": torch.full((1, 8), tone), "ref_mel": torch.ones(1, 12, 8)}
        for name, tone in [("Chelsie", 1.0), ("Ethan", -1.0)]
    }
    torch.save(voices, folder / "spk_dict.pt")
    return folder


def _make_count(talker, sounds):
    """The talker samples, so its weights leave it no choice: codes 0, 1, 2... and then the end."""
    import torch

    with torch.no_grad():
        talker.thinker_to_talker_proj.weight.copy_(torch.eye(32))
        talker.get_input_embeddings().weight.copy_(1000 * torch.eye(32))
        talker.codec_head.weight.zero_()
        for code, following in pairwise([_CODES["start"], *range(sounds), _CODES["end"]]):
            talker.codec_head.weight[following, code] = 10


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
            elif "post_attention" in name and config.model_type in ("gemma2", "gemma3_text"):
                weight.fill_(6)  # or their scaled embeddings would drown the prompt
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
