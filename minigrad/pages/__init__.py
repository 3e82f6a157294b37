"""HTML pages: the report of a run, and a model that trains or predicts in a browser."""
