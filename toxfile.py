"""tox runs commands in the project's folder, but users give paths from their own."""

import os

# PWD is stale when a program, rather than a shell, starts tox in another folder.
os.environ["LOADERPROOF_CALLER_FOLDER"] = os.getcwd()
