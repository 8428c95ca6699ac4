import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.resnet import resnet18
from tests.support.twins import assert_same_changes, minimizer

SIDE, STEPS = 8, 3


@pytest.fixture
def twin(torch):
    """A narrow ResNet-18 in PyTorch, whose batch normalization has made-up weights and statistics."""
    torch.manual_seed(0)
    network = resnet18(width=2)
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*(0.5, 1.5) if name.endswith(("weight", "var")) else (-0.1, 0.3))
    return network


def arrays_of(twin):
    return {name: tensor.numpy().copy() for name, tensor in twin.state_dict().items()}


def test_the_first_updates_equal_pytorchs(example, torch, twin):
    script, random = example("resnet_photos"), np.random.default_rng(0)
    photos = random.integers(0, 256, (STEPS, 32, SIDE, SIDE, 3), np.uint8)
    labels = random.integers(0, 3, (STEPS, 32))
    base = script.resnet18(arrays_of(twin), SIDE, "cpu")
    model = script.classifier(base, SIDE, 3, seed=0)
    before = {name: weight.numpy() for name, weight in model.named_weights.items()}

    body = twin[:-1].double()  # It stays in evaluation mode, and so keeps its statistics.
    trained = {name: torch.tensor(before[name], dtype=torch.float64) for name in ("head/kernel", "head/bias")}
    minimize = minimizer(
        torch, [*twin.layer4.parameters(), *(each.requires_grad_() for each in trained.values())], 3e-4
    )
    augment = model.submodel("varied")  # It has the model's seed, and so draws what each step of fit will.
    for batch, classes in zip(photos, labels, strict=True):
        varied = augment(batch, training=True)
        assert (varied != batch).mean() > 0.5
        features = body(torch.tensor((varied - script.MEAN) / script.DEVIATION).permute(0, 3, 1, 2))
        logits = features @ trained["head/kernel"] + trained["head/bias"]
        minimize(torch.nn.functional.cross_entropy(logits, torch.tensor(classes)))
    script.fine_tune(model, np.concatenate(photos), labels.ravel(), shuffle=False, verbose=False)

    for name, weight in base.named_weights.items():
        layer, role = name.split("/")
        if layer.startswith("layer4") and not role.startswith("moving"):
            tensor = twin.get_parameter(f"{layer}.{script.PYTORCH_NAMES[role]}")
            trained[name] = tensor.permute(2, 3, 1, 0) if role == "kernel" else tensor
        else:
            assert (weight.numpy() == before[name]).all(), name
    weights = [model.named_weights[name] for name in trained]
    assert_same_changes(weights, trained.values(), [before[name] for name in trained])


def test_the_script_trains_on_a_folder(example, twin, tmp_path, monkeypatch, capsys):
    from PIL import Image

    for shade in range(0, 250, 5):
        folder = tmp_path / "photos" / f"class {shade % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 10), (shade, 0, 0)).save(folder / f"{shade}.png")
    save_file(arrays_of(twin), tmp_path / "weights")
    script = example("resnet_photos")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "weights")
    monkeypatch.setattr(script, "SIDE", SIDE)
    flags = ["--data", str(tmp_path / "photos"), "--epochs", "1", "--rows", "40", "--device", "cpu"]
    monkeypatch.setattr("sys.argv", ["resnet_photos.py", *flags])
    script.main()
    assert capsys.readouterr().out.split()[::2] == ["loss", "accuracy", "val_loss", "val_accuracy"]
