import pyarrow as pa

from unbunch.transit.tracking.name_cache import NameCache


def resolve_each_row(cache, table, max_size=100):
    distinct, indexes = cache.resolve_rows(table, max_size)
    return [distinct[index] for index in indexes]


def test_hash_distinguishes_column_boundaries():
    table = pa.table({"route": ["1", "12", "1", "三路"], "vehicle": ["23", "3", "23", "3"]})
    actual = resolve_each_row(NameCache(("route", "vehicle"), lambda *names: names), table)
    assert actual == [("1", "23"), ("12", "3"), ("1", "23"), ("三路", "3")]


def test_name_is_resolved_once_for_any_chunking():
    calls = []
    cache = NameCache(("operator", "route"), lambda *names: calls.append(names) or len(calls))
    table = pa.table({"operator": ["x", None, "", "a"], "route": ["0", "5", "5", "5"]})
    assert resolve_each_row(cache, pa.concat_tables([table[1:2], table[:0], table[2:]])) == [1, 1, 2]
    assert resolve_each_row(cache, pa.table({"operator": pa.nulls(1, pa.string()), "route": ["5"]})) == [1]
    assert calls == [(None, "5"), ("a", "5")]


def test_cache_is_cleared_above_max_size():
    calls = []
    cache, trips = (NameCache(("trip",), lambda trip: calls.append(trip) or trip), pa.table({"trip": list("abc")}))
    assert [resolve_each_row(cache, trips, max_size) for max_size in (3, 3, 2)] == [list("abc")] * 3
    assert calls == list("abcabc")
