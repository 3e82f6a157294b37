"""The command line of the oscillator example. The lesson itself is in `lesson.py`."""

from examples.common import lesson_app, run
from examples.oscillator import lesson

app = lesson_app(lesson.teach, lesson.EPOCHS, "oscillator-output")

if __name__ == "__main__":
    run(app)
