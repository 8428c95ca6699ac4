"""Fine-tune a pretrained ResNet-18 on a folder of photos, which has a subfolder for each class.

It needs `pip install ".[data]" huggingface-hub`, and downloads the ImageNet weights of timm/resnet18.a1_in1k.
"""

import numpy as np
from common import parse_arguments, report
from safetensors.numpy import load_file

import adamas as ad

SIDE = 128
MEAN, DEVIATION = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])
PYTORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def normalized_conv(x, conv_name, norm_name, filters, size, strides=1):
    if size > 1:  # PyTorch pads both sides alike, which "same" does not do with a stride.
        x = ad.ZeroPadding2D(size // 2)(x)
    x = ad.Conv2D(filters, size, strides, use_bias=False, name=conv_name)(x)
    return ad.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm_name)(x)


def block(x, name, filters, strides):
    change = ad.ops.relu(normalized_conv(x, f"{name}.conv1", f"{name}.bn1", filters, 3, strides))
    change = normalized_conv(change, f"{name}.conv2", f"{name}.bn2", filters, 3)
    if strides > 1:
        x = normalized_conv(x, f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, strides)
    return ad.ReLU(name=name)(x + change)


def resnet18(arrays, side, device="auto"):
    """Build ResNet-18 without its classifier, and give it these weights, which have PyTorch's names."""
    width = len(arrays["conv1.weight"])
    photos = ad.Input((side, side, 3))
    x = ad.ops.relu(normalized_conv((photos - MEAN) / DEVIATION, "conv1", "bn1", width, 7, 2))
    x = ad.MaxPooling2D(3, 2)(ad.ZeroPadding2D(1)(x))
    for stage in range(4):
        x = block(x, f"layer{stage + 1}.0", width << stage, 2 if stage else 1)
        x = block(x, f"layer{stage + 1}.1", width << stage, 1)
    base = ad.Model(photos, ad.GlobalAveragePooling2D()(x), name="resnet", device=device)

    def pretrained(name):
        layer, weight = name.split("/")
        array = arrays[f"{layer}.{PYTORCH_NAMES[weight]}"]
        return array.transpose(2, 3, 1, 0) if weight == "kernel" else array

    base.set_weights({name: pretrained(name) for name in base.named_weights})
    return base


def classifier(base, side, classes, seed):
    """Put the base between augmentation and a new head, and freeze all of it but its last stage."""
    photos = ad.Input((side, side, 3))
    varied = ad.RandomTranslation(0.1, 0.1, name="varied")(ad.RandomFlip("horizontal")(photos))
    features = base(varied, training=False)  # Batch normalization keeps ImageNet's statistics.
    model = ad.Model(photos, ad.Dense(classes, "softmax", name="head")(features), seed=seed)
    model.freeze(up_to="layer3.1")
    return model


def fine_tune(model, *data, **options):
    return model.fit(*data, batch_size=32, optimizer=ad.Adam(3e-4), metrics=["accuracy"], **options)


def main():
    from huggingface_hub import hf_hub_download

    args = parse_arguments(__doc__, "a folder of photos with a subfolder for each class", epochs=3)
    photos = ad.data.read_images(args.data).collect()
    if args.rows:
        photos = photos.sample(min(args.rows, len(photos)), seed=args.seed)
    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model = classifier(resnet18(arrays, SIDE, args.device), SIDE, photos["label"].n_unique(), args.seed)
    history = fine_tune(model, photos, epochs=args.epochs, validation=0.2)
    report({name: results[-1] for name, results in history.items()})


if __name__ == "__main__":
    main()
