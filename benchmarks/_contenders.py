"""The shipped models, and the untrained twin that each report sets beside them."""

from pathlib import Path

from rofl_sk import CNVAETransformer
from training._corpus import draw_corpus


def add_model_option(parser):
    parser.add_argument(
        "--natural", type=Path, help="a saved model to score in the shipped one's place"
    )


def load_natural(path=None):
    if path:
        return CNVAETransformer.load(path)
    return CNVAETransformer.from_pretrained("natural")


def contenders(path=None):
    """Return fitted models by name. The twin has only calibrated its front end."""
    twin = CNVAETransformer(architecture="general", max_epochs=0, random_state=0)
    return {
        "natural": load_natural(path),
        "natural, untrained": twin.fit(draw_corpus(20_000, seed=0)),
        "fixate-1": CNVAETransformer.from_pretrained("fixate-1"),
    }
