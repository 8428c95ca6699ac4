import numpy as np
import pytest

from tests.support.twins import assert_same_changes, copies

CHARACTERS = 12


@pytest.fixture
def script(example, monkeypatch):
    script = example("char_gpt")
    for name, number in {"BLOCKS": 2, "WIDTH": 32, "HEADS": 2, "WARM_UP": 2}.items():
        monkeypatch.setattr(script, name, number)
    return script


def twin_logits(torch, weights, codes, heads):
    functional = torch.nn.functional
    table, positions, *blocks, last_gamma = weights

    def normalized(x, gamma):
        return functional.layer_norm(x, gamma.shape, gamma)

    x = table[codes] + positions
    for start in range(0, len(blocks), 8):
        gamma, *projections, joining, mlp_gamma, up, down = blocks[start : start + 8]
        q, k, v = (torch.einsum("btf,fhd->bhtd", normalized(x, gamma), kernel) for kernel in projections)
        assert q.shape[1] == heads
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + torch.einsum("bhtd,hdf->btf", attended, joining)
        x = x + functional.gelu(normalized(x, mlp_gamma) @ up) @ down
    return normalized(x, last_gamma) @ table.T


def test_the_first_updates_are_pytorchs_and_steps_continue_a_prompt(torch, script):
    model = script.build(CHARACTERS, device="cpu")
    starts, twin = model.get_weights(), copies(torch, model)
    assert [round(float(w.std()), 2) for w in starts[3:10]] == [0.02] * 3 + [0.01, 0, 0.02, 0.01]
    matrices, vectors = ([w for w in twin if (w.ndim > 1) == is_matrix] for is_matrix in (True, False))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    trainer = model.trainer(loss="cross_entropy", optimizer=script.optimizer(4))

    norms, parts = [], np.random.default_rng(0).integers(CHARACTERS, size=(4, 1, script.CONTEXT + 1))
    for step, (rate, part) in enumerate(zip([1e-3 / 3, 2e-3 / 3, 1e-3, 5.5e-4], parts, strict=True), 1):
        for group in adam.param_groups:  # Keras's epsilon comes before the bias correction.
            group.update(lr=rate, eps=1e-8 / (1 - 0.99**step) ** 0.5)
        logits = twin_logits(torch, twin, part[:, :-1], script.HEADS)
        loss = torch.nn.functional.cross_entropy(logits.mT, torch.tensor(part[:, 1:]))
        adam.zero_grad()
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(twin, 1))
        adam.step()
        assert trainer.step(part[:, :-1], part[:, 1:]) == pytest.approx(loss.item(), rel=1e-5)
    assert max(norms) > 1
    assert_same_changes(model.weights, twin, starts)

    codes = script.write(model, parts[0, 0, :60], 10, np.random.default_rng(0), temperature=1e-9)
    likeliest = twin_logits(torch, twin, np.array([codes[:64]]), script.HEADS)[0].argmax(-1)
    assert (len(codes), codes[60:65]) == (70, likeliest[59:].tolist())
