"""C3 AI's batch exports and imports: its specs and filters, translated into jobs."""
