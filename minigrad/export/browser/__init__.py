"""One HTML file that trains a model in a browser. Each script here reads what the module of its name describes."""
