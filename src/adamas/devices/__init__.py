"""Where plans run. A device allocates, copies, builds and replays; it knows nothing of layers."""
