"""The conformance tests, a file an area. Each test is the story of one requirement."""
