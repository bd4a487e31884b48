import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import ElasticNet

from multifr.errors import InvalidInput
from multifr.trainer.evaluation import slim

LIKED = (np.random.default_rng(0).random((14, 60)) < 0.35).astype(np.float32)
SIGNS = np.repeat([1.0, -1, 0], [3, 9, 2])


@pytest.mark.parametrize("balance", [0, 5, 50])
def test_each_row_is_a_positive_elastic_net_with_one_more_sample(balance):
    lasso, ridge = 0.5, 3
    weights = slim.fit(csr_array(LIKED), SIGNS, lasso, ridge, balance).toarray()
    assert not weights.diagonal().any()
    for row in range(14):
        others = np.arange(14) != row
        samples = np.vstack([LIKED[others].T, np.sqrt(balance) * SIGNS[others]])
        oracle = ElasticNet(
            (lasso + ridge) / 61, l1_ratio=lasso / (lasso + ridge), positive=True, fit_intercept=False, tol=1e-10
        ).fit(samples, np.append(LIKED[row], 0))
        assert weights[row, others] == pytest.approx(oracle.coef_, abs=1e-3)


def test_too_many_rows_are_refused():
    with pytest.raises(InvalidInput, match="at most 20,000"):
        slim.fit(csr_array((20_001, 3)), np.ones(20_001), 1, 1, 1)
