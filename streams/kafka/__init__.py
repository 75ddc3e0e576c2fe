"""The pipeline on Kafka: Faust workers, the control consumer, and their checkpoints."""
