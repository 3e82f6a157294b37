"""The command line of the digits example. The lesson itself is in `lesson.py`."""

from examples.common import lesson_app, run
from examples.digits import lesson

app = lesson_app(lesson.teach, lesson.EPOCHS, "digits-output")

if __name__ == "__main__":
    run(app)
