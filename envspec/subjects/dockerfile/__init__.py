"""Predicts the image that a Dockerfile would build, and turns it into a Stack. Nothing is run.

The work goes in this order, and `subject` ties it together:

- `syntax` splits the text into instructions, and `stages` applies them to the records in `state`.
- `bases` and `read_base` apply FROM, and `copying` applies COPY. `shell` parses RUN, and `script` plays it.
- `output` works out what a command prints.
- `programs` hands each command to its module, such as `pip`, `conda` or `system`. `resolve` chooses builds.
- `syncing` and `projects` hand a project's files to the shared readers.
- Unless offline, `index` asks uv what a step would take, and `facts/wheels` reads those wheels.
- `stack` and `facts/` turn the result into the Stack that the rules judge.
- `lint/` finds the faults that only the text shows, and `coverage` lists what could not be checked.

Words that have one meaning throughout the package:

- Predicted: worked out from the Dockerfile's text and envspec's tables, without building the image.
- Known: a string is known if no part of it needs a build to find out, as the output of `$(date)` does.
- Unseen: envspec cannot read it, as with a downloaded script. An unseen step may have installed anything.
- Doubt: what would make a predicted fact wrong, such as an unseen step. It turns an error into a warning.
"""
