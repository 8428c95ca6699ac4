"""Files that PyTorch's two exporters really write."""

import warnings

import numpy as np
import pytest

import adamas as ad
from adamas.graph.walk import topological
from tests.support.model_files import interpreted_model, network_of

pytestmark = pytest.mark.slow


def module(torch, forward, **parts):
    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            for name, part in parts.items():
                setattr(self, name, part)

        def forward(self, x):
            return forward(self, x)

    return Module()


def flattened(torch, nn):
    layers = [nn.Conv2d(3, 5, (3, 2)), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.ReLU(), nn.Linear(60, 4)]
    return nn.Sequential(*layers, nn.Softmax(1)), (3, 8, 10)


def residual(torch, nn):
    def forward(m, x):
        x = m.stem(x)
        x = (m.second(m.norm(x).relu()) + x).relu()
        x = nn.functional.adaptive_avg_pool2d(x * m.gate(x.mean((2, 3))).sigmoid()[:, :, None, None], 1)
        return m.head(x.view(x.size(0), -1))

    stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.Hardswish())
    parts = {"norm": nn.BatchNorm2d(8), "second": nn.Conv2d(8, 8, 3, padding=1, groups=8)}
    return module(torch, forward, stem=stem, gate=nn.Linear(8, 8), head=nn.Linear(8, 3), **parts), (3, 9, 7)


def conv1d(torch, nn):
    layers = [nn.ConstantPad1d((4, 0), 0), nn.Conv1d(2, 6, 3, dilation=2), nn.PReLU(6), nn.GroupNorm(2, 6)]
    layers += [nn.AvgPool1d(3, 2, 1, ceil_mode=True), nn.Conv1d(6, 3, 2, stride=2), nn.GELU()]
    return nn.Sequential(*layers), (2, 12)


def lstm(torch, nn):
    def forward(m, x):
        _, (state, _) = m.lstm(m.table(x))
        return m.head(torch.cat([state[-2], state[-1]], 1)).sigmoid().squeeze(1)

    layer = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True)
    return module(torch, forward, table=nn.Embedding(20, 4), lstm=layer, head=nn.Linear(10, 1)), [6]


def gru(torch, nn):
    def forward(m, x):
        steps, _ = m.gru(m.table(x).transpose(0, 1))
        return m.head(steps[-1] + steps.mean(0))

    return module(torch, forward, table=nn.Embedding(20, 4), gru=nn.GRU(4, 5), head=nn.Linear(5, 3)), [6]


def transformer(torch, nn):
    def forward(m, x):
        x = torch.cat([m.first.expand(x.shape[0], -1, -1), m.patches(x).flatten(2).transpose(1, 2)], 1)
        return m.block(x, nn.Transformer.generate_square_subsequent_mask(7), is_causal=True)[:, -1]

    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    parts = {"first": nn.Parameter(torch.randn(1, 1, 8)), "patches": nn.Conv2d(3, 8, 2, 2)}
    return module(torch, forward, block=block, **parts), (3, 4, 6)


def decoder(torch, nn):
    layers = [
        nn.Linear(5, 24),
        nn.Unflatten(1, (4, 2, 3)),
        nn.ConvTranspose2d(4, 8, 3, 2, 1, 1),
        nn.PixelShuffle(2),
    ]
    layers += [
        nn.Upsample(scale_factor=2),
        nn.ReflectionPad2d(1),
        nn.Conv2d(2, 3, 3, 3),
        nn.InstanceNorm2d(3),
    ]
    return nn.Sequential(*layers, nn.Upsample(scale_factor=2, mode="bilinear")), (5,)


def made(torch, network):
    torch.manual_seed(0)
    net, row = network(torch, torch.nn)
    for norm in (part for part in net.modules() if isinstance(part, torch.nn.BatchNorm2d)):
        for tensor in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
            tensor.uniform_(0.5, 1.5)
    return net.eval(), torch.randint(20, (5, *row)) if isinstance(row, list) else torch.randn(5, *row)


def imported(torch, net, x, path, dynamo=False, open_axes=(0,), **options):
    if dynamo:
        options["dynamic_shapes"] = [dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC)]
    else:
        options["dynamic_axes"] = {"x": {axis: f"n{axis}" for axis in open_axes}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options)
    return ad.load(path, device="cpu")


def agrees(model, net, x, compiled=False):
    y = model.predict(x.numpy()) if compiled else interpreted_model(model, x.numpy())[0]
    np.testing.assert_allclose(y, net(x).detach().numpy(), 1e-5, 1e-5)


def ops_of(model):
    return [value.op for value in topological(port.value for port in network_of(model).outputs)]


NETWORKS = [flattened, residual, conv1d, lstm, gru, transformer, decoder]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("rows", "open_axes", "opset"), [(2, (0,), 20), (1, (), 14)])
def test_torchscript_files_give_the_same_outputs(torch, tmp_path, network, rows, open_axes, opset):
    net, x = made(torch, network)
    model = imported(torch, net, x[:rows], tmp_path / "m.onnx", False, open_axes, opset_version=opset)
    agrees(model, net, x, compiled=bool(open_axes))


@pytest.mark.parametrize(("network", "rows"), [(flattened, 1), (residual, 2)])
def test_dynamo_files_give_the_same_outputs(torch, tmp_path, network, rows):
    net, x = made(torch, network)
    agrees(imported(torch, net, x[:rows], tmp_path / "m.onnx", True, (0,) if rows > 1 else ()), net, x)


@pytest.mark.parametrize("network", [lstm, transformer])
def test_a_batch_that_is_fixed_above_one_is_opened(torch, tmp_path, network):
    net, x = made(torch, network)
    agrees(imported(torch, net, x[:2], tmp_path / "m.onnx", open_axes=()), net, x)


@pytest.mark.parametrize("network", [lstm, gru])
def test_a_time_axis_stays_open(torch, tmp_path, network):
    net, x = made(torch, network)
    model = imported(torch, net, x[:1], tmp_path / "m.onnx", open_axes=(0, 1), opset_version=9)
    agrees(model, net, x[:, :4])
    assert {network.__name__, "embedding"} <= set(ops_of(model))
    with pytest.raises(ad.AdamasError, match="index 20"):
        model.predict([[1, 20]])


@pytest.mark.parametrize("network", [flattened, residual])
def test_images_are_transposed_only_at_the_input(torch, tmp_path, network):
    net, x = made(torch, network)
    assert ops_of(imported(torch, net, x, tmp_path / "m.onnx")).count("transpose") == 1


@pytest.mark.parametrize("network", [flattened, gru])
def test_gradients_are_pytorchs(torch, tmp_path, network):
    net, x = made(torch, network)
    model = imported(torch, net, x, tmp_path / "m.onnx")
    (loss := net(x).sub(1).square().mean()).backward()
    ours, gradients = model.gradients(x.numpy(), np.ones(net(x).shape), loss="mse")
    assert ours == pytest.approx(loss.item(), 1e-5)
    theirs = np.concatenate([p.grad.ravel() for p in net.parameters()])
    # The layouts differ, but not the numbers.
    np.testing.assert_allclose(
        np.sort(np.concatenate([g.ravel() for g in gradients])), np.sort(theirs), 1e-3, 1e-5
    )


def test_a_model_is_fine_tuned_saved_and_read_again(torch, tmp_path):
    net, x = made(torch, residual)
    model = imported(torch, net, x[:1], tmp_path / "m.onnx", open_axes=())
    names = [weight.name for weight in network_of(model).visible]
    before, y = dict(zip(names, model.get_weights(), strict=True)), [0, 1, 2, 1, 0]
    model.freeze("gate")
    model.fit(x.numpy(), y, loss="cross_entropy", optimizer=ad.Adam(0.02), verbose=False)
    after = dict(zip(names, model.get_weights(), strict=True))
    assert {name for name in names if (before[name] == after[name]).all()} == {"gate/kernel", "gate/bias"}
    batch_mean = net.stem(x).mean((0, 2, 3)).detach().numpy()
    np.testing.assert_allclose(
        after["norm/moving_mean"], 0.9 * before["norm/moving_mean"] + 0.1 * batch_mean, 1e-4
    )
    losses = model.fit(x.numpy(), y, epochs=40, verbose=False)["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(
        ad.load(tmp_path / "m.safetensors", "cpu").predict(x.numpy()), model.predict(x.numpy())
    )


def test_a_new_head_is_trained_on_a_frozen_body_with_batch_norm(torch, tmp_path):
    net, x = made(torch, residual)
    body = imported(torch, net, x[:1], tmp_path / "m.onnx")
    head = [ad.GlobalAveragePooling2D(), ad.Dense(2)]
    model = body.with_head(head, after="norm", freeze=True, seed=0)
    before = model.get_weights()
    losses = model.fit(x.numpy(), [0, 1, 0, 1, 1], loss="cross_entropy", epochs=5, verbose=False)["loss"]
    *kept, kernel, bias = model.get_weights()
    assert losses[-1] < losses[0]
    assert all((old == new).all() for old, new in zip(before[:-2], kept, strict=True))
    model.save(tmp_path / "m.safetensors")
    expected = net.norm(net.stem(x)).mean((2, 3)).detach().numpy() @ kernel + bias
    again = ad.load(tmp_path / "m.safetensors", "cpu")
    np.testing.assert_allclose(again.predict(x.numpy()), expected, 1e-5, 1e-5)


def tied(torch, nn):
    table, head = nn.Embedding(20, 4), nn.Linear(4, 20)
    head.weight = table.weight
    parts = {"table": table, "inner": nn.Linear(4, 4), "head": head}
    return module(torch, lambda m, x: m.head(m.inner(m.table(x)).tanh()), **parts), [6]


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_linear_on_a_sequence_is_one_layer_and_stays_tied_to_its_table(torch, tmp_path, dynamo):
    net, x = made(torch, tied)
    model = imported(torch, net, x, tmp_path / "m.onnx", dynamo)
    agrees(model, net, x)
    assert model.count_params() == sum(p.numel() for p in net.parameters())
    assert model.layer_names[1:-1] == ["inner", "tanh"]
    agrees(model.with_head([ad.Flatten()], after="inner"), lambda x: net.inner(net.table(x)).flatten(1), x)


LAYOUTS = {
    "broadcasts": lambda m, x, y: y * x.permute(0, 2, 3, 1) + m.line(y) * y.mean((2, 3))[:, None, :, None],
    "softmaxes": lambda m, x, y: y.softmax(1) + y.softmax(2) * y.flatten(2).softmax(2).view_as(y),
    "pieces": lambda m, x, y: y.roll(1, 1) + y.roll(1, 2) * y.flip(3) + y.split([1, 2], 3)[0] * x[:, 2:],
    "products": lambda m, x, y: y.transpose(1, 2) @ x + m.line.weight @ y,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_axes_of_equal_length_are_told_apart(torch, tmp_path, name):
    torch.manual_seed(0)
    parts = {"conv": torch.nn.Conv2d(3, 3, 3, padding=1), "line": torch.nn.Linear(3, 3)}
    net, x = module(torch, lambda m, x: LAYOUTS[name](m, x, m.conv(x)), **parts), torch.randn(5, 3, 3, 3)
    agrees(imported(torch, net, x[:3], tmp_path / "m.onnx", open_axes=()), net, x)


def gpt(torch, nn):
    def forward(m, x):
        rows, length = x.shape
        x = m.tokens(x) + m.places(torch.arange(length))
        q, k, v = (part.view(rows, length, 2, 4).transpose(1, 2) for part in m.qkv(x).split(8, 2))
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = nn.functional.gelu(y.transpose(1, 2).reshape(rows, length, 8))
        y[:, :, 1:3] = x[:, :, :2]
        return y

    parts = {"tokens": nn.Embedding(20, 8), "places": nn.Embedding(9, 8), "qkv": nn.Linear(8, 24)}
    return module(torch, forward, **parts), [7]


def unet(torch, nn):
    def forward(m, x):
        skip = m.down(x)
        small = nn.functional.max_pool2d(skip, 2)
        up = m.up(small)
        down, across = skip.shape[2] - up.shape[2], skip.shape[3] - up.shape[3]
        padded = nn.functional.pad(up, [across // 2, across - across // 2, 0, down])
        return torch.cat([skip, padded, nn.functional.interpolate(small, skip.shape[2:], mode="bilinear")], 1)

    down = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4))
    return module(torch, forward, down=down, up=nn.ConvTranspose2d(4, 3, 2, 2)), (2, 7, 8)


@pytest.mark.parametrize(("network", "open_axes"), [(gpt, (0, 1)), (unet, (0, 2, 3))])
def test_a_model_that_computes_with_its_sizes_takes_others(torch, tmp_path, network, open_axes):
    net, x = made(torch, network)
    model = imported(torch, net, x[:2], tmp_path / "m.onnx", open_axes=open_axes, opset_version=17)
    agrees(model, net, x)
    agrees(model, net, x[..., :5])
    assert ("attention" in ops_of(model)) == (network is gpt)
