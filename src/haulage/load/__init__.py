"""The one staged merge: rows are converted and staged in chunks, then merged in one transaction."""
