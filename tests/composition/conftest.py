import pytest

import adamas as ad


@pytest.fixture
def autoencoder():
    """An encoder, a decoder and the model that calls both. The two parts have a layer named "dense" each."""
    encoder = ad.Sequential([ad.Input((4,)), ad.Dense(3, "tanh")], seed=0, device="cpu", name="encoder")
    decoder = ad.Sequential([ad.Input((3,)), ad.Dense(4)], seed=1, device="cpu", name="decoder")
    return encoder, decoder, ad.Sequential([encoder, decoder], seed=2)
