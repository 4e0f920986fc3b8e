"""The conformance tests, a file an area. Each test is about one requirement."""
