"""From a graph to something that runs. Start reading at `pipeline.py`."""
