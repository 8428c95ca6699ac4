import numpy as np

import adamas as ad


def test_ops_that_leave_padding_out_export_for_any_length(exported):
    x = ad.Input((None, 1))
    h = ad.Dense(2)(ad.Masking()(x))
    y = ad.AveragePooling1D(3, 2)(h).mean(1) + (h * ad.ops.softmax(h, 1))[:, 1:].sum(1) + h[:, 1] + h[:, -1]
    rows = np.array([[0, 1, 2, 0, 3, 4], [1, 2, 3, 0, 0, 0]], np.float32)
    exported(ad.Model(x, y, seed=0)).agrees(rows[..., None])
