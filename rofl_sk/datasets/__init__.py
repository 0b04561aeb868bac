"""Readers and fetchers of flow, photographs and recordings, and simulated neurons."""

from rofl_sk.datasets._crcns import load_crcns_mt1, load_crcns_stc1
from rofl_sk.datasets._fetchers import fetch_crcns_stc1, fetch_osborne_mt, fetch_osie
from rofl_sk.datasets._flow_files import read_flo, read_kitti_flow
from rofl_sk.datasets._images import read_image, sample_patches
from rofl_sk.datasets._mt_speed import load_deangelis_mt
from rofl_sk.datasets._nwb import read_nwb_units
from rofl_sk.datasets._osborne import load_osborne_mt
from rofl_sk.datasets._recording import Recording
from rofl_sk.datasets._simulated import make_hyperflow, simulate_mt_neurons
from rofl_sk.datasets._spikes import bin_spikes
from rofl_sk.datasets._v1_size import load_nurminen_v1

__all__ = [
    "Recording",
    "bin_spikes",
    "fetch_crcns_stc1",
    "fetch_osborne_mt",
    "fetch_osie",
    "load_crcns_mt1",
    "load_crcns_stc1",
    "load_deangelis_mt",
    "load_nurminen_v1",
    "load_osborne_mt",
    "make_hyperflow",
    "read_flo",
    "read_image",
    "read_kitti_flow",
    "read_nwb_units",
    "sample_patches",
    "simulate_mt_neurons",
]
