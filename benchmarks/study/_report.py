"""The study's tables."""

import numpy as np
from scipy import stats

from benchmarks._table import print_table
from rofl_sk.metrics import compare_models

PAIRS = [("cNVAE", "VAE"), ("cNAE", "AE"), ("cNVAE", "NVAE")]
SCORES = ["informativeness", "object", "disentanglement", "completeness"]
COLUMNS = {
    "informativeness": ("mean R²", ".3f"),
    "object": ("object R²", ".3f"),
    "disentanglement": ("disentanglement", ".2f"),
    "completeness": ("completeness", ".2f"),
    "active_informativeness": ("mean R², active", ".3f"),
    "active_object": ("object R², active", ".3f"),
    "active_disentanglement": ("disentanglement, active", ".2f"),
    "active_completeness": ("completeness, active", ".2f"),
    "endpoint_error": ("endpoint error (rad/s)", ".4f"),
    "object_error": ("error on the object", ".2f"),
    "nelbo": ("NELBO", ".1f"),
    "samples_with_object": ("samples with an object", ".0%"),
    "active_latents": ("active latents", ".0f"),
    "n_latents": ("latents", ".0f"),
    "steps": ("steps", ".0f"),
}
COMPARED = list(COLUMNS)[:10]


def margin(values):
    """Return half the width of the mean's 95% t interval, or NaN for one value."""
    n = values.count()
    return stats.t.ppf(0.975, n - 1) * values.sem() if n > 1 else np.nan


def summary(values, style):
    if not values.count():
        return "–"
    spread = "" if values.nunique() < 2 else f" ± {margin(values):{style}}"
    return f"{values.mean():{style}}{spread}"


def best_betas(table):
    """Keep each model's β with the best mean R² on the validation scenes."""
    means = table.groupby(["model", "beta"])["validation"].mean()
    best = dict(means.groupby("model").idxmax().tolist())
    return table[table["beta"].isna() | (table["beta"] == table["model"].map(best))]


def print_differences(shown):
    """Test hierarchical less flat, paired over the seeds that both finished."""
    runs = {name: part.set_index("seed") for name, part in shown.groupby("model")}
    for a, b in [pair for pair in PAIRS if set(pair) <= set(runs)]:
        first, second = (runs[n].filter(COMPARED).dropna(axis=1) for n in (a, b))
        first, second = first.align(second, join="inner")
        if len(first) < 2:
            continue
        p = compare_models({a: first, b: second})["p_adjusted"].droplevel([1, 2])
        rows = [
            [COLUMNS[c][0], summary(difference, COLUMNS[c][1]), f"{p[c]:.2g}"]
            for c, difference in (first - second).items()
        ]
        print_table(["score", f"{a} − {b}", "adjusted p"], rows)


def print_curves(curves):
    """Print each β's scores, and how the two losses go with the mean R²."""
    scores = ["informativeness", "disentanglement", "endpoint_error", "nelbo"]
    rows = [
        [name, f"{beta:g}", *(summary(part[s], COLUMNS[s][1]) for s in scores)]
        for (name, beta), part in curves.groupby(["model", "beta"], sort=False)
    ]
    print_table(["model", "β", *(COLUMNS[score][0] for score in scores)], rows)
    for name, part in curves.groupby("model", sort=False):
        means = part.groupby("beta")[scores].mean()  # a point for each β, as published
        for loss in scores[2:] if len(means) > 2 else []:
            r, p = stats.pearsonr(means[loss], means["informativeness"])
            print(f"{name}: R² against {COLUMNS[loss][0]}, r = {r:.2f}, p = {p:.2g}")


def print_findings(table, shown):
    models = dict(list(shown.groupby("model", sort=False)))
    rows = [["β", *(summary(part["beta"][:1], "g") for part in models.values())]]
    rows += [
        [label, *(summary(part[column], style) for part in models.values())]
        for column, (label, style) in COLUMNS.items()
        if column in shown
    ]
    print_table(["score", *models], rows)
    print_differences(shown)
    if table["beta"].nunique() > 1:
        print_curves(table.dropna(subset="beta"))
