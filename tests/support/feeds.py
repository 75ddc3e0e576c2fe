"""Builders of small synthetic feeds, and a loopback HTTP server that serves them."""

import json
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from xml.sax.saxutils import escape

import numpy as np
import pyarrow as pa
from google.transit import gtfs_realtime_pb2

from unbunch.replay.archive import Archive
from unbunch.replay.options import ReadOptions

EIGHT_AM = datetime(2024, 3, 14, 8, tzinfo=UTC).timestamp()
CSV_HEADER = "time,vehicle,route,lat,lon"


def format_iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def read_archive(*paths, lenient=False, **options):
    """Return the pings and rejected rows of the archive at `paths`, as `collect_rows` does."""
    with Archive(paths, ReadOptions(**options), lenient=lenient) as archive:
        return collect_rows(archive)


def collect_rows(archive, **batch_options):
    """Return the pings and rejected rows of `archive`, asserting that each input row is one or the other."""
    batches = list(archive.iter_batches(**batch_options))
    pings = pa.concat_tables([batch.pings for batch in batches]).to_pylist() if batches else []
    rejected = [row for batch in batches for row in batch.rejected.to_pylist()]
    assert len(pings) + len(rejected) == archive.row_count
    assert len(rejected) == archive.rejected_counts.total()
    for ping in pings:
        ping |= {name: ping[name].timestamp() for name in ("time", "received", "feed_eta") if ping[name]}
    return SimpleNamespace(
        pings=pings,
        content=[{k: v for k, v in ping.items() if k not in ("source", "row")} for ping in pings],
        column=lambda name: [ping[name] for ping in pings],
        rejected=rejected,
        reasons=sorted((row["row"], row["reason"]) for row in rejected),
        notices="\n".join(archive.notices),
        archive=archive,
        batches=batches,
    )


def write_file(directory, content, name="pings.csv", encoding="utf-8"):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def build_activity(timestamp=EIGHT_AM, vehicle="007", line="5", lat=59.9, lon=10.7, **journey):
    """Return a SIRI VehicleActivity. `journey` holds extra MonitoredVehicleJourney elements."""
    location = {"VehicleLocation": {"Longitude": lon, "Latitude": lat}} if lat is not None else {}
    fields = {"LineRef": line, "VehicleRef": vehicle, **location, **journey}
    return {
        "RecordedAtTime": format_iso(timestamp),
        "MonitoredVehicleJourney": {key: value for key, value in fields.items() if value is not None},
    }


def build_siri(activities, timestamp=EIGHT_AM + 10, **delivery):
    """Return a SIRI document with one VehicleMonitoringDelivery."""
    deliveries = [{"VehicleActivity": activities, **delivery}]
    return {
        "Siri": {
            "ServiceDelivery": {"ResponseTimestamp": format_iso(timestamp), "VehicleMonitoringDelivery": deliveries}
        }
    }


def build_fleet_response(poll):
    """Return SIRI for poll number `poll`, at 30 s intervals: buses 4 minutes apart, and one unassigned.

    The line has eight stops.
    """
    buses = [build_activity(EIGHT_AM + poll * 30 - 3, "idle", None)]
    for bus, metres in enumerate((poll * 30 - 240 * np.arange(6)) * 5.0):
        if 0 <= metres < 2800:
            call = {"StopPointRef": f"s{int(metres // 400) + 1}", "DistanceFromStop": 400 - metres % 400}
            timestamp = EIGHT_AM + poll * 30 - bus - 2
            buses.append(
                build_activity(timestamp, f"b{bus}", lat=59 + metres / 111_195, DirectionRef="0", MonitoredCall=call)
            )
    return build_siri(buses, EIGHT_AM + poll * 30)


def encode_json(document):
    return json.dumps(document, ensure_ascii=False)


def encode_xml(value):
    if not isinstance(value, dict):
        return escape(str(value))
    return "".join(
        f"<{key}>{encode_xml(item)}</{key}>"
        for key, child in value.items()
        for item in (child if isinstance(child, list) else [child])
    )


def encode_gtfs_realtime(vehicles, timestamp=EIGHT_AM + 10, entity_type="vehicle"):
    entities = [{"id": f"entity{number}", entity_type: vehicle} for number, vehicle in enumerate(vehicles)]
    header = {"gtfs_realtime_version": "2.0", "timestamp": int(timestamp)}
    return gtfs_realtime_pb2.FeedMessage(header=header, entity=entities).SerializeToString()


@contextmanager
def serve_responses(responses):
    """Serve `responses` in order on loopback, repeating the last. Yield the URL and the list of requests.

    A response is a body, a (status, headers, body) tuple, None to close the connection, or a function of the request
    that returns one of those.
    """
    requests = []

    class FeedHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            request = SimpleNamespace(path=self.path, headers=self.headers, at=time.monotonic())
            response = responses[min(len(requests), len(responses) - 1)]
            requests.append(request)
            response = response(request) if callable(response) else response
            if response is None:
                return
            status, headers, body = response if isinstance(response, tuple) else (200, {}, response)
            body = encode_json(body) if isinstance(body, dict) else body
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), FeedHandler)
    server.handle_error = lambda *_: None  # clients that time out disconnect in the middle of a response
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}/vm", requests
    finally:
        server.shutdown()
        server.server_close()
