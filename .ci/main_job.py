"""Run the main job from an installed copy of the package: flow, latents, scores."""

import sys
from importlib.resources import files
from pathlib import Path

import rofl_sk

assert Path(rofl_sk.__file__).is_relative_to(sys.prefix), rofl_sk.__file__
assert files(rofl_sk).joinpath("py.typed").is_file()
assert not {"torch", "matplotlib"} & set(sys.modules)

X, y = rofl_sk.ROFLGenerator(random_state=1).sample(10_000)
Z = rofl_sk.CNVAETransformer.from_pretrained("fixate-1").transform(X)


def informativeness(code):
    scorer = rofl_sk.DCIScorer().fit(code[:8000], y[:8000])
    return scorer.evaluate(code[8000:], y[8000:]).informativeness


latents, pixels = informativeness(Z), informativeness(X)
print(f"Mean R² of the factors: {latents:.2f} from latents, {pixels:.2f} from pixels")
assert latents > pixels + 0.3
natural = rofl_sk.CNVAETransformer.from_pretrained("natural")
assert informativeness(natural.transform(X)) > pixels + 0.3
assert rofl_sk.GSMMixture.from_pretrained().weights_.shape == (5,)
