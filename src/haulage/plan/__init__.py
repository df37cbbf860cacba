"""From a source's tables to the rows and columns that were asked for."""
