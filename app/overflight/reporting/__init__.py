"""The HTML training report: sections of text, tables and charts, and their renderer."""
