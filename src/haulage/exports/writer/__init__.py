"""The one partitioned writer: scatter rows by partition, then gather each partition into files."""
