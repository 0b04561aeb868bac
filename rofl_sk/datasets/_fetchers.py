"""Public data sets, downloaded on first use."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from rofl_sk._images.decoding import decode_image
from rofl_sk._paths import PathLike
from rofl_sk.datasets._archives import read_mat
from rofl_sk.datasets._crcns import load_crcns_stc1
from rofl_sk.datasets._downloads import cached_file
from rofl_sk.datasets._osborne import load_osborne_mt
from rofl_sk.datasets._recording import Recording

_OSBORNE = (
    'Leslie Osborne and Matthew Macellaio (2016), "Characterizing Neural Responses", '
    "BSD QBio workshop. https://github.com/StefanoAllesina/BSD-QBio2"
)
_STC1 = (
    "Gu, Chen, Liu, Fetsch, Yang, Sunkara, Lakshminarasimhan, Pitkow, DeAngelis and "
    "Angelaki (2018), CRCNS stc-1. https://doi.org/10.6080/K07P8WKF"
)
_OSIE = (
    'Xu, Jiang, Wang, Kankanhalli and Zhao (2014), "Predicting human gaze beyond '
    'pixels". https://github.com/NUS-VIP/predicting-human-gaze-beyond-pixels'
)
_OSIE_IMAGES = range(1001, 1061)  # those whose checksums are known


def _cited(data: Bunch | Recording, citation: str) -> Bunch | Recording:
    return data if isinstance(data, Recording) else Bunch(**data, citation=citation)


def fetch_osborne_mt(
    *,
    data_home: PathLike | None = None,
    download_if_missing: bool = True,
    as_recording: bool = False,
) -> Bunch | Recording:
    """Fetch the responses of eight macaque MT neurons to steps of uniform motion.

    The data are by Leslie Osborne and Matthew Macellaio, "Characterizing Neural
    Responses", BSD QBio workshop, 2016 (GPL-3.0). Cite them if you use it. This
    downloads 0.8 MB once, and needs the ``datasets`` extra; see :ref:`fetchers`.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The cache. By default ``$ROFL_SK_DATA``, or else ``~/rofl_sk_data``.
    download_if_missing : bool, default=True
        If False, a file that is not in the cache raises an ``OSError``.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with a row for each trial. Its
        stimulus is flow in rad/s, on the assumptions in :func:`load_osborne_mt`.

    Returns
    -------
    Bunch, unless `as_recording`
        What :func:`load_osborne_mt` gives, and the ``citation``.

    Examples
    --------
    >>> from rofl_sk.datasets import fetch_osborne_mt
    >>> cells = fetch_osborne_mt()
    >>> cells.responses.shape, cells.names[0]
    ((192, 8), 'ga071015')
    >>> fetch_osborne_mt(as_recording=True).stimulus.shape
    (6144, 578)
    """
    path = cached_file("osborne_mt/MTneurons8.Rdata", data_home, download_if_missing)
    return _cited(load_osborne_mt(path, as_recording=as_recording), _OSBORNE)


def fetch_crcns_stc1(
    *,
    data_home: PathLike | None = None,
    download_if_missing: bool = True,
    as_recording: bool = False,
) -> Bunch | Recording:
    """Fetch the heading tuning of 129 MSTd neurons from the CRCNS set stc-1.

    The data are by Gu, Chen, Liu, Fetsch, Yang, Sunkara, Lakshminarasimhan, Pitkow,
    DeAngelis and Angelaki (2018), doi:10.6080/K07P8WKF. Cite them if you use it. CRCNS
    needs an account, so this downloads a third party's copy, of 65 kB. It needs the
    ``datasets`` extra; see :ref:`fetchers`.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The cache. By default ``$ROFL_SK_DATA``, or else ``~/rofl_sk_data``.
    download_if_missing : bool, default=True
        If False, a file that is not in the cache raises an ``OSError``.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with a row for each heading. Its
        stimulus is flow in rad/s, on the assumptions in :func:`load_crcns_stc1`.

    Returns
    -------
    Bunch, unless `as_recording`
        What :func:`load_crcns_stc1` gives, and the ``citation``.

    Examples
    --------
    >>> from rofl_sk.datasets import fetch_crcns_stc1
    >>> fetch_crcns_stc1().responses.shape
    (10, 129)
    """
    path = cached_file("crcns_stc1/MSTd.mat", data_home, download_if_missing)
    return _cited(load_crcns_stc1(path, as_recording=as_recording), _STC1)


def fetch_osie(
    *, data_home: PathLike | None = None, download_if_missing: bool = True
) -> Bunch:
    """Fetch 60 photographs from OSIE, and where 15 people looked in them.

    The data are by Xu, Jiang, Wang, Kankanhalli and Zhao (2014), "Predicting human gaze
    beyond pixels" (MIT licence). Cite them if you use it. OSIE has 700 photographs.
    Only the first 60 are fetched, because only their checksums are known. This
    downloads 5 MB once, and needs the ``datasets`` extra; see :ref:`fetchers`.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The cache. By default ``$ROFL_SK_DATA``, or else ``~/rofl_sk_data``.
    download_if_missing : bool, default=True
        If False, a file that is not in the cache raises an ``OSError``.

    Returns
    -------
    Bunch
        With these fields:

        images : dict of ndarray of shape (600, 800, 3), uint8
            Each photograph in RGB, by its number.
        fixations : DataFrame of shape (n_fixations, 6)
            The ``image``, the ``subject``, the ``order`` in that viewing (0 is the
            starting point, which analyses leave out), ``x`` and ``y`` in pixels from
            the top left, counted from 1, and ``duration_ms``.
        citation : str
            Whom to cite.

    Examples
    --------
    >>> from rofl_sk.datasets import fetch_osie
    >>> osie = fetch_osie()
    >>> osie.images[1001].shape, osie.fixations.shape
    ((600, 800, 3), (8349, 6))
    """
    paths = {
        number: cached_file(
            f"osie/stimuli/{number}.jpg", data_home, download_if_missing
        )
        for number in _OSIE_IMAGES
    }
    eye = cached_file("osie/eye/fixations.mat", data_home, download_if_missing)
    viewings = {item["img"]: item["subjects"] for item in read_mat(eye)["fixations"]}
    rows = [
        (number, subject, order, *fixation)
        for number, path in paths.items()
        for subject, viewing in enumerate(viewings[path.name])
        for order, fixation in enumerate(
            np.column_stack([viewing[f"fix_{key}"] for key in ("x", "y", "duration")])
        )
    ]
    columns = ["image", "subject", "order", "x", "y", "duration_ms"]
    return Bunch(
        images={number: decode_image(path)[0] for number, path in paths.items()},
        fixations=pd.DataFrame(rows, columns=columns).astype({"duration_ms": int}),
        citation=_OSIE,
    )
