"""The engine and what surrounds it: runners, sinks, views, the Kafka services and training."""
