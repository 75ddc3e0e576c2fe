"""Imported once by the server that forks a deployment's processes, so that each starts in milliseconds."""

import unbunch.cli.inputs
import unbunch.cli.main
import unbunch.cli.server
import unbunch.models.registry.directory
import unbunch.replay.kafka.publisher
import unbunch.streams.kafka.control_consumer
import unbunch.streams.kafka.ingest_processor
import unbunch.streams.kafka.prediction_processor
import unbunch.streams.kafka.worker  # noqa: F401
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.views.read_model import ReadModel
from unbunch.transit.network.model import Network
from unbunch.transit.settings import EngineSettings

ReadModel(EngineSettings()).write_result(Engine(Network()).process_batch(END_OF_FEED))  # loads the compiled code
