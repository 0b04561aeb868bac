"""Score any set of models in one call, beside plain controls."""

from rofl_sk.benchmark._causes import score_on_causes
from rofl_sk.benchmark._characterize import characterize_neurons
from rofl_sk.benchmark._electrode import Physiology, record_physiology
from rofl_sk.benchmark._evaluate import evaluate
from rofl_sk.benchmark._evaluation import Evaluation
from rofl_sk.benchmark._neurons import score_on_neurons
from rofl_sk.benchmark._partition import partition_variance
from rofl_sk.benchmark._physiology import score_on_physiology
from rofl_sk.benchmark._profile import NeuronProfile, profile_neuron
from rofl_sk.benchmark._surrounds import score_surrounds
from rofl_sk.benchmark._tasks import load_task

__all__ = [
    "Evaluation",
    "NeuronProfile",
    "Physiology",
    "characterize_neurons",
    "evaluate",
    "load_task",
    "partition_variance",
    "profile_neuron",
    "record_physiology",
    "score_on_causes",
    "score_on_neurons",
    "score_on_physiology",
    "score_surrounds",
]
