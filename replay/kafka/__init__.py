"""Publishing of archives, live feeds and simulations to Kafka."""
