import tracemalloc

import numpy as np

from unbunch.storage.column_spool import ColumnSpool


def test_spool_buffers_on_disk_and_reads_without_copying():
    rows = np.random.default_rng(0).random((1_000_000, 4), np.float32)
    spool, cuts = ColumnSpool(), [0, 0, *range(1000, len(rows), 50_000)]
    tracemalloc.start()
    try:
        for chunk in np.split(rows, cuts):
            spool.append_chunk((chunk.astype(np.float16), chunk[::2, 1]))
        buffered_bytes = tracemalloc.get_traced_memory()[0]
        float16_rows, strided_column = spool.read_columns()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert buffered_bytes < 100_000 and peak_bytes < float16_rows.nbytes + strided_column.nbytes + 100_000
    np.testing.assert_array_equal(float16_rows, rows.astype(np.float16), strict=True)
    np.testing.assert_array_equal(strided_column, rows[::2, 1], strict=True)
