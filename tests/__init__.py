"""A regular package, so that it wins over a `tests` package that some installed library ships by mistake."""
