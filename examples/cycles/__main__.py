"""The command line of the cycles example. The lesson itself is in `lesson.py`."""

from examples.common import lesson_app, run
from examples.cycles import lesson

app = lesson_app(lesson.teach, lesson.EPOCHS, "cycles-output")

if __name__ == "__main__":
    run(app)
