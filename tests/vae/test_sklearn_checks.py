"""scikit-learn's checks, most of whose tables have a width that no flow field has."""

import numpy as np
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

from rofl_sk import vae

NOT_FLOW = """
    dict_unchanged dont_overwrite_parameters dtype_object estimators_dtypes
    estimators_nan_inf estimators_pickle f_contiguous_array_estimator fit2d_1feature
    fit2d_1sample fit2d_predict1d fit_score_takes_y methods_sample_order_invariance
    methods_subset_invariance n_features_in_after_fitting pipeline_consistency
    positive_only_tag_during_fit transformer_data_not_an_array transformer_general
    transformer_preserve_dtypes array_api_input
"""
REASON = "its table does not have 2 * size * size columns; AnyWidth takes the check"


@parametrize_with_checks(
    [
        getattr(vae, name)(max_epochs=1, random_state=0)
        for name in vae.__all__
        if "Transformer" in name
    ],
    expected_failed_checks=lambda _: {f"check_{c}": REASON for c in NOT_FLOW.split()},
)
def test_checks_on_the_estimators_themselves(estimator, check):
    check(estimator)


class AnyWidth(vae.CNVAETransformer):
    """Repeats a table's columns until they make a field of size 3."""

    def _widen(self, X, reset):
        X = validate_data(self, X, reset=reset, ensure_all_finite=False)
        return X[:, np.arange(18) % X.shape[1]].reshape(-1, 2, 3, 3)

    def _train(self, X, **options):
        return super()._train(self._widen(X, not options.get("previous")), **options)

    def _fields(self, X):
        return super()._fields(self._widen(X, reset=False))

    def _adopt(self, net, X=None):
        width = self.n_features_in_
        super()._adopt(net, X)
        self.n_features_in_ = width


@parametrize_with_checks(
    [AnyWidth(max_epochs=1, random_state=0)],
    expected_failed_checks=lambda _: {
        f"check_methods_{kind}_invariance": (
            "float32 products round differently with a row's place in its batch, by "
            "more than the check allows; see test_latents_do_not_depend_on_the_batch"
        )
        for kind in ("subset", "sample_order")
    },
)
def test_checks_on_widened_tables(estimator, check):
    check(estimator)
