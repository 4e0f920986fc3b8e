"""The result files, as models. docs/formats.md describes them."""
