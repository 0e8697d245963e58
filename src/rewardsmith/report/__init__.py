"""Terminal and HTML views of finished records."""
