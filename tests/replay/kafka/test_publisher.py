from dataclasses import replace

import pyarrow as pa

from tests.support.synthetic import build_street, make_gps_pings, merge_pings, split_batches
from unbunch.replay.kafka import publisher
from unbunch.transit.network.model import Network


def test_coalescing_preserves_pings_and_revision_boundaries(monkeypatch):
    monkeypatch.setattr(publisher, "MAX_FRAME_PINGS", 10)
    pings, revision = merge_pings(make_gps_pings([(0, 0), (300, 3000)])), Network(build_street())
    batches = split_batches(pings, range(0, 31, 4))
    batches[4] = replace(batches[4], network=revision)
    coalesced = list(publisher.coalesce_batches(batches, partition_count=2))
    assert [(len(batch.pings), batch.network) for batch in coalesced] == [
        (12, None),
        (4, None),
        (12, revision),
        (3, None),
    ]
    assert [batch.stream_time for batch in coalesced] == [batches[last].stream_time for last in (2, 3, 6, 7)]
    assert pa.concat_tables(batch.pings for batch in coalesced) == pings
