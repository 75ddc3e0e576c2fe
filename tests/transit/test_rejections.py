import orjson
import pyarrow as pa

from unbunch.transit.rejections import format_json_rows
from unbunch.transit.timestamps import TIMESTAMP


def test_json_rows_preserve_any_text_and_omit_null_cells():
    name = ',"a\\\n路'
    table = pa.table({name: [name, None], "lat": [1.5, None], "time": pa.array([1500, None], TIMESTAMP)})
    assert [orjson.loads(row) for row in format_json_rows(table).to_pylist()] == [
        {name: name, "lat": "1.5", "time": "1970-01-01 00:00:01.500Z"},
        {},
    ]
    assert format_json_rows(table.slice(1)).to_pylist() == ["{}"] and len(format_json_rows(table.slice(2))) == 0
