"""`tox -e nightly`: judge and time what a nightly.toml names, and compare with earlier nights."""
