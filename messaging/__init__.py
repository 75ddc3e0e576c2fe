"""Kafka transport: clients, topics, frames and partition routing."""
