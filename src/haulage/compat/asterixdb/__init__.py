"""AsterixDB's COPY ... TO and COPY ... FROM: each statement is translated into an export or an import."""
