"""Train the model that `CNVAETransformer.from_pretrained("natural")` returns.

    python -m training.natural [--model FILE] [--minutes N]

It needs 4 GB. Run again after an interruption, it goes on from its checkpoint.
"""

import argparse
from pathlib import Path

from rofl_sk import CNVAETransformer
from training._corpus import draw_corpus

ROOT = Path(__file__).parents[1]
SHIPPED = ROOT / "rofl_sk" / "vae" / "natural.safetensors"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=SHIPPED)
    parser.add_argument("--minutes", type=float, default=91)
    args = parser.parse_args()
    X = draw_corpus(1_200_000, seed=0)
    vae = CNVAETransformer(
        architecture="general",
        max_time=60 * args.minutes,
        checkpoint_dir=ROOT / "output" / "checkpoints",
        random_state=0,
        verbose=1,
    )
    vae.fit(X)
    vae.set_params(max_time=None, verbose=0).save(args.model)


if __name__ == "__main__":
    main()
