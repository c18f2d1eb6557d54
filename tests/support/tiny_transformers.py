"""Small seeded models of transformers', saved as its users save them."""

import torch
import transformers as t

LABELS = {0: "cat", 1: "<b>zèbre", 2: "dog, hound"}
VIT = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
WIDE = VIT | {"intermediate_size": 256}
SWIN = {"embed_dim": 32, "depths": [2, 2], "num_heads": [1, 2], "window_size": 2, "image_size": 32}
TEXT = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 8}
RESNET = {"embedding_size": 64, "hidden_sizes": [256, 512], "depths": [1, 1]}
DETR = {"d_model": 64, "num_queries": 20} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in {"layers": 1, "ffn_dim": 96, "attention_heads": 2}.items()
}
SQUASH = "ViT", {"size": 32}
CROP = "Bit", {"size": 40, "crop_size": 32}
MODELS = {  # the class, its config, and its processor with that one's settings
    "swin": ("SwinForImageClassification", SWIN, SQUASH),
    "vit": ("ViTForImageClassification", WIDE | {"qkv_bias": False}, SQUASH),
    "deit": ("DeiTForImageClassification", WIDE, ("DeiT", {"size": 36, "crop_size": 32})),
    "distilled": ("DeiTForImageClassificationWithTeacher", WIDE, SQUASH),
    "dinov2": (
        "Dinov2ForImageClassification",
        VIT | {"image_size": 70, "patch_size": 14},
        ("Bit", {"size": 48, "crop_size": 42}),
    ),
    "resnet": ("ResNetForImageClassification", RESNET | {"hidden_sizes": [8, 16]}, ("ConvNext", {"size": 32})),
    "backbone": ("ViTModel", WIDE, SQUASH),
    "clip": ("CLIPModel", {"vision_config": WIDE, "text_config": TEXT, "projection_dim": 24}, CROP),
    "siglip": ("SiglipModel", {"vision_config": WIDE, "text_config": TEXT}, ("Siglip", {"size": (32, 32)})),
    "detr": (
        "DetrForObjectDetection",
        DETR | {"backbone_config": RESNET | {"model_type": "resnet", "out_indices": [2]}},
        ("Detr", {"size": {"shortest_edge": 96, "longest_edge": 160}}),
    ),
}


def saved(kind, folder, saving=None, **changes):
    """Gives the network and its processor. Every parameter matters to the answer."""
    name, config, (processor, settings) = MODELS[kind]
    torch.manual_seed(0)
    cls = getattr(t, name)
    network = cls(cls.config_class(**{"id2label": LABELS} | config | changes)).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += torch.randn_like(parameter) * (0.1 if parameter.ndim != 4 or kind != "detr" else 0)
    processor = getattr(t, f"{processor}ImageProcessor")(**settings)
    network.save_pretrained(folder, **saving or {})
    processor.save_pretrained(folder)
    return network, processor
