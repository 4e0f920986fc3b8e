"""`tox -e nightly`: check and time what a nightly.toml names, and compare with earlier runs."""
