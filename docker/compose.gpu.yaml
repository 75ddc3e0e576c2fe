# Gives the workers a GPU: docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  worker:
    build:
      args: { TORCH_INDEX: "https://pypi.org/simple" }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
