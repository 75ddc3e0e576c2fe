"""Patches that tests apply inside a command's process. They are never undone, so apply them only there."""

import numpy as np

from unbunch.messaging import chunking
from unbunch.models.lstm.predictor import LstmPredictor
from unbunch.streams.kafka import service_loop
from unbunch.streams.kafka.control_processor import ControlProcessor
from unbunch.streams.kafka.prediction_processor import PredictionProcessor
from unbunch.transit.tracking.tracker import Tracker


def use_small_chunks():
    """Split most frames and checkpoints into several messages, so that a kill often interrupts one."""
    chunking.CHUNK_BYTES = 20_000


def omit_vehicles_from_checkpoints():
    """Drop vehicle state but keep the slots, or control could fail on a missing slot before any output differs."""
    _omit_checkpoint_arrays(PredictionProcessor, "tracker.memory.")


def omit_trips_from_checkpoints():
    _omit_checkpoint_arrays(PredictionProcessor, "trips.")


def omit_trip_forecast_from_checkpoints():
    _omit_checkpoint_arrays(ControlProcessor, "trip_forecast.")


def _omit_checkpoint_arrays(processor_type, prefix):
    create_checkpoint = processor_type.create_checkpoint

    def create_incomplete_checkpoint(processor):
        checkpoint = create_checkpoint(processor)
        empty_arrays = {name: rows[:0] for name, rows in checkpoint.arrays.items() if name.startswith(prefix)}
        return checkpoint._replace(arrays=checkpoint.arrays | empty_arrays)

    processor_type.create_checkpoint = create_incomplete_checkpoint


def skip_backlog_on_restore():
    load_checkpoint = PredictionProcessor.load_checkpoint

    def load_and_skip_backlog(processor):
        load_checkpoint(processor)
        processor.seek_to_offset(
            processor.context.reader.fetch_end_offset(processor.topic_partition) if processor.offset else 0
        )

    PredictionProcessor.load_checkpoint = load_and_skip_backlog


def inject_tracker_error():
    process, calls = Tracker.process_batch, []

    def process_or_fail(tracker, batch, network_index):
        tracking = process(tracker, batch, network_index)
        calls.append(None)
        return tracking if len(calls) < 5 else 1 / 0

    Tracker.process_batch = process_or_fail


def inject_nan_predictions():
    LstmPredictor.predict_etas = lambda _, tracking, etas: etas.seconds.fill(np.nan)


def disable_periodic_ticks():
    """Keep a service from blocking on its lag measurement, so that it reaches its shutdown with no broker."""
    service_loop.TICK_INTERVAL_S = 3600
