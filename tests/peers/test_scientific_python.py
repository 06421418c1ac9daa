"""matplotlib, scikit-learn and SciPy give for tensors what they give for arrays."""

import numpy as np
import pytest

import numtensor as torch

RNG = np.random.default_rng(0)
ARRAYS = RNG.random((12, 3)), np.arange(12) % 2


def picture(x, y):
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(dpi=30)
    a, b, c, d = figure.subplots(2, 2).flat
    a.plot(x), a.plot([x[0, 0], x[1, 1]]), a.axhline(x[0, 1])
    b.scatter(x[:, 0], x[:, 1], c=y), b.set_xlim(x.min(), x.max())
    c.imshow(x.reshape(3, 4, 3)), c.contour(x.T)
    d.hist(x), d.errorbar(y, x[:, 0], yerr=x[:, 1]), d.bar(y, x[:, 2])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return [canvas.buffer_rgba()]


def learning(x, y):
    from sklearn import decomposition, linear_model, metrics, model_selection

    return [
        linear_model.LogisticRegression().fit(x, y).predict_proba(x),
        decomposition.PCA(2).fit_transform(x),
        metrics.roc_auc_score(y, x[:, 0]),
        metrics.confusion_matrix(y, x[:, 0] > 0.5),
        *model_selection.train_test_split(x, y, stratify=y, random_state=0),
    ]


def science(x, y):
    from scipy import integrate, linalg, ndimage, special, stats

    return [
        *linalg.svd(x),
        special.erf(x),
        special.softmax(x, axis=1),
        stats.pearsonr(x[:, 0], x[:, 1]).statistic,
        stats.zscore(x),
        integrate.trapezoid(x, axis=0),
        ndimage.gaussian_filter(x, 1),
    ]


@pytest.mark.parametrize(("package", "use"), [("matplotlib", picture), ("sklearn", learning), ("scipy", science)])
def test_tensors_stand_for_arrays(package, use):
    pytest.importorskip(package)
    for found, expected in zip(use(*map(torch.tensor, ARRAYS)), use(*ARRAYS), strict=True):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
