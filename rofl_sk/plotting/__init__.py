"""Plots that take results and an ``ax``, and return it. They need matplotlib."""

from rofl_sk.plotting._curves import plot_training_curves, plot_tuning
from rofl_sk.plotting._flow import (
    plot_flow,
    plot_flow_arrows,
    plot_flow_wheel,
    plot_receptive_field,
    plot_reconstructions,
    plot_samples,
    plot_traversal,
)
from rofl_sk.plotting._gsm import (
    plot_bowtie,
    plot_covariance,
    plot_saliency,
    plot_surround_tuning,
)
from rofl_sk.plotting._neuron import plot_neuron, plot_predicted_responses
from rofl_sk.plotting._ranking import (
    plot_comparison,
    plot_kernels,
    plot_prediction,
    plot_ranking,
)
from rofl_sk.plotting._scores import (
    plot_importances,
    plot_mutual_information,
    plot_r2,
    plot_task_scores,
)
from rofl_sk.plotting._search import plot_search_scores

__all__ = [
    "plot_bowtie",
    "plot_comparison",
    "plot_covariance",
    "plot_flow",
    "plot_flow_arrows",
    "plot_flow_wheel",
    "plot_importances",
    "plot_kernels",
    "plot_mutual_information",
    "plot_neuron",
    "plot_predicted_responses",
    "plot_prediction",
    "plot_r2",
    "plot_ranking",
    "plot_receptive_field",
    "plot_reconstructions",
    "plot_saliency",
    "plot_samples",
    "plot_search_scores",
    "plot_surround_tuning",
    "plot_task_scores",
    "plot_training_curves",
    "plot_traversal",
    "plot_tuning",
]
