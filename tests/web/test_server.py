from urllib.parse import urlsplit

import pytest

from tests.support.read_models import create_read_model, fetch_response, get_morning_results
from unbunch.transit.errors import InputError
from unbunch.web.server import serve_http


def test_server_is_healthy_at_once_and_ready_after_the_first_result():
    read_model = create_read_model([])
    with serve_http(read_model) as url:
        assert url == read_model.url and urlsplit(url).hostname == "127.0.0.1"
        assert [fetch_response(url, path)[0] for path in ("/healthz", "/readyz", "/metrics", "/")] == [
            200,
            503,
            200,
            200,
        ]
        assert fetch_response(url, "/api/v1/routes")[1]["status"]["state"] == "waiting"
        read_model.write_result(get_morning_results()[0])
        assert fetch_response(url, "/readyz")[0] == 200


def test_a_worker_serves_no_page():
    with serve_http(create_read_model([]), with_page=False) as url:
        assert [fetch_response(url, path)[0] for path in ("/metrics", "/", "/api/v1/routes")] == [200, 404, 404]


def test_a_port_in_use_raises_a_config_error():
    with serve_http(create_read_model([])) as url, pytest.raises(InputError, match=r"already in use.*--port"):
        serve_http(create_read_model([]), port=urlsplit(url).port).__enter__()
