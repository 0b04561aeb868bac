"""Fit the models that `GSMMixture` and `V1Transformer` return from `from_pretrained`.

    python -m training.gsm [OUTPUT]

OUTPUT is the mixture's file, and the four V1 models go beside it. By default they
replace the files in the package. It needs scikit-image, for its photographs. Grass and
gravel (CC0 Textures), Chelsea the cat (Stefan van der Walt), the cameraman (Lav
Varshney) and the coffee (Rachel Michetti) are CC0, and the astronaut (NASA) is in the
public domain.
"""

import argparse
from pathlib import Path

from skimage import data

from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import (
    CenterSurroundFilters,
    GSMMixture,
    V1Transformer,
    equalize_contrast,
)

SHIPPED = Path(__file__).parents[1] / "rofl_sk" / "gsm" / "photographs.safetensors"


def fit_models():
    """Return the five models, by the names of their files."""
    textures = [data.grass(), data.gravel(), data.chelsea()]
    patches = sample_patches(textures, 50_000, random_state=0)
    R = equalize_contrast(CenterSurroundFilters().fit_transform(patches))
    gsm = GSMMixture(symmetry="rotation", tol=1e-6, random_state=0).fit(R)
    objects = [data.camera(), data.astronaut(), data.coffee()]
    patches = sample_patches(textures + objects, 15_000, random_state=0)
    return {"photographs": gsm} | {
        f"v1_{surround}": V1Transformer(surround, random_state=0).fit(patches)
        for surround in ("binary", "flexible", "shared", "none")
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default=SHIPPED, type=Path)
    output = parser.parse_args().output
    for name, model in fit_models().items():
        model.save(
            output if name == "photographs" else output.with_name(f"{name}.safetensors")
        )
        print(f"{name}: {model.n_iter_} cycles, priors {model.weights_}")
