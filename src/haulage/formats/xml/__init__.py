"""XML, and EIWM in particular."""
