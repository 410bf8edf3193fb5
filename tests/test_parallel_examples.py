"""The examples of njit code and of Dask do what they say."""

import re

import pytest

from .processes import finish, start

SMALL_VOLUME = "examples/dask_volume.py", "--size=45", "--block=20"


def test_the_search_convinces_the_network_of_every_digit():
    probabilities = re.findall(r" \d: (\d\.\d\d)", finish(start("examples/njit_search.py", "--moves=3000")))
    assert len(probabilities) == 10
    assert min(map(float, probabilities)) > 0.9


def test_a_volume_filtered_on_a_local_cluster_equals_that_of_one_process():
    assert finish(start(*SMALL_VOLUME)).endswith("equal to the result of a single process")


@pytest.mark.slow
def test_a_volume_filtered_through_a_given_scheduler():
    from dask.distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=4, host="127.0.0.1", dashboard_address=None) as cluster:
        output = finish(start(*SMALL_VOLUME, "--scheduler", cluster.scheduler_address))
    assert "27 blocks on 1 workers" in output
    assert output.endswith("equal to the result of a single process")
