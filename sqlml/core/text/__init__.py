"""Unicode tables, language data and stemming."""
