"""The report: its HTML page, its Markdown and its charts."""
