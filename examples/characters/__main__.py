"""The command line of the characters example. The lesson itself is in `lesson.py`."""

from examples.characters import lesson
from examples.common import lesson_app, run

app = lesson_app(lesson.teach, lesson.EPOCHS, "characters-output")

if __name__ == "__main__":
    run(app)
