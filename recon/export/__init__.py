"""Light fields, and images of them, in other tools' formats.

Each writer takes `(field, path, settings, progress)` and writes straight to `path`, a file or an empty
directory. `app.workflows.export` lists them, prepares the field and makes the result appear atomically.
"""
